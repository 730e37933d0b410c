//! What is under test, whatever its type.

use super::{Adapter, Code, Embedded, Outside, Subject};
use crate::engine::EngineOptions;
use crate::program::Dialect;

trait AnySubject: Sync {
    fn adapter(&'static self, dialect: Dialect) -> Box<dyn Adapter>;

    fn spelling(&self, code: Code) -> Option<String>;
}

impl<S: Subject> AnySubject for S {
    fn adapter(&'static self, dialect: Dialect) -> Box<dyn Adapter> {
        Box::new(Outside::new(self, dialect))
    }

    fn spelling(&self, code: Code) -> Option<String> {
        self.spell(code)
    }
}

/// Somebody's [`Subject`].
#[derive(Clone, Copy)]
pub(crate) struct Library {
    subject: &'static dyn AnySubject,
    pub name: &'static str,
    pub dialect: Dialect,
}

impl Library {
    pub fn new(subject: &'static impl Subject) -> Result<Self, String> {
        let description = subject.describe();
        Ok(Self { subject, dialect: description.dialect()?, name: description.name.leak() })
    }

    /// With no library, the subject is the engine.
    pub fn dialect_of(library: Option<Self>) -> Dialect {
        library.map_or(Dialect::WHOLE, |library| library.dialect)
    }

    pub fn spell(self, code: Code) -> Option<String> {
        self.subject.spelling(code)
    }
}

#[derive(Clone)]
pub(crate) enum Tested {
    Engine(EngineOptions),
    Library(Library),
}

impl Tested {
    pub fn dialect(&self) -> Dialect {
        if let Self::Library(library) = self { library.dialect } else { Dialect::WHOLE }
    }

    pub fn adapter(&self) -> Result<Box<dyn Adapter>, String> {
        match self {
            Self::Engine(options) => {
                Ok(Box::new(Embedded::new(options).map_err(|error| error.to_string())?))
            }
            Self::Library(library) => Ok(library.subject.adapter(library.dialect)),
        }
    }
}
