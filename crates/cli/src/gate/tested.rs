//! What programs run on: the embedded engine, or a library.

use leakgate_embedded::Embedded;
use leakgate_engine::EngineOptions;
use leakgate_fuzzer::program::Dialect;
use leakgate_fuzzer::subject::{Adapter, Library};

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
            Self::Library(library) => Ok(library.adapter()),
        }
    }
}
