//! What is under test, whatever its type.

use super::python::{Installation, Interpreter, PythonAdapter};
use super::{Adapter, Code, RustAdapter, Subject};
use crate::program::Dialect;

trait AnySubject: Sync {
    fn adapter(&'static self, dialect: Dialect) -> Box<dyn Adapter>;

    fn spelling(&self, code: Code) -> Option<String>;
}

impl<S: Subject> AnySubject for S {
    fn adapter(&'static self, dialect: Dialect) -> Box<dyn Adapter> {
        Box::new(RustAdapter::new(self, dialect))
    }

    fn spelling(&self, code: Code) -> Option<String> {
        self.spell(code)
    }
}

#[derive(Clone, Copy)]
enum Location {
    Rust(&'static dyn AnySubject),
    /// As the supervisor has it.
    Installed(&'static Installation),
    /// As a worker has it.
    Imported(&'static Interpreter),
}

/// Somebody's [`Subject`], or a Python library.
#[derive(Clone, Copy)]
pub struct Library {
    location: Location,
    pub name: &'static str,
    pub dialect: Dialect,
}

impl Library {
    pub fn new(subject: &'static impl Subject) -> Result<Self, String> {
        let (location, description) = (Location::Rust(subject), subject.describe());
        Ok(Self { location, dialect: description.dialect()?, name: description.name.leak() })
    }

    pub fn installed(installation: &'static Installation, name: &'static str, gpus: usize) -> Self {
        Self {
            location: Location::Installed(installation),
            name,
            dialect: installation.package.dialect(gpus),
        }
    }

    pub fn in_interpreter(interpreter: &'static Interpreter) -> Self {
        let (name, dialect) = (interpreter.title().leak(), interpreter.dialect());
        Self { location: Location::Imported(interpreter), name, dialect }
    }

    pub fn installation(self) -> Option<&'static Installation> {
        if let Location::Installed(installation) = self.location {
            Some(installation)
        } else {
            None
        }
    }

    /// Call it on the thread that runs programs.
    pub fn settle_on_this_thread(self) {
        if let Location::Imported(interpreter) = self.location {
            interpreter.settle_on_this_thread();
        }
    }

    /// With no library, the subject is the engine.
    pub fn dialect_of(library: Option<Self>) -> Dialect {
        library.map_or(Dialect::WHOLE, |library| library.dialect)
    }

    pub fn adapter(self) -> Box<dyn Adapter> {
        match self.location {
            Location::Rust(subject) => subject.adapter(self.dialect),
            Location::Imported(interpreter) => Box::new(PythonAdapter::new(interpreter)),
            Location::Installed(_) => unreachable!("a supervisor runs no program itself"),
        }
    }

    pub fn spell(self, code: Code) -> Option<String> {
        if let Location::Rust(subject) = self.location { subject.spelling(code) } else { None }
    }
}
