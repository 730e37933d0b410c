//! The interpreter inside this process, with a library imported.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use leakgate_probe::driver_event::IS_ATTACHED;
use leakgate_track::python::api::{Gil, Object};

use super::{Installation, Package, objects, python_name};
use crate::program::{Dialect, Op};
use crate::subject::Failure;
use crate::subject::error::on_one_line;

macro_rules! sources {
    ($($module:literal $file:literal)*) => {
        [$(($module, include_str!(concat!("../../../python/", $file)))),*]
    };
}

const SOURCES: [(&str, &str); 4] = sources! {
    "leakgate._counts" "_counts.py"
    "leakgate._cycles" "_cycles.py"
    "leakgate._references" "_references.py"
    "leakgate._subjects.driver" "_subjects/driver.py"
};

pub struct Interpreter {
    package: Package,
    pub(super) driver: Object,
    pub(super) library: Object,
    /// The function for each operation that the library has, in the order of the table.
    pub(super) operations: Vec<Option<Object>>,
    /// Asking starts the GPU's driver, which must not be done before a fork.
    gpus: OnceLock<usize>,
}

impl Interpreter {
    /// Once in a process.
    pub fn start(installation: &Installation) -> Result<&'static Self, String> {
        let package = installation.package;
        let own = format!("leakgate._subjects.{}", package.name());
        let others = [("leakgate", ""), ("leakgate._subjects", ""), (&*own, package.operations())];
        let import = |gil: &Gil| Self::import(gil, package);
        let started =
            installation.runtime.start(SOURCES.into_iter().chain(others), package.name(), import);
        Ok(Box::leak(Box::new(started?)))
    }

    fn import(gil: &Gil, package: Package) -> Result<Self, Object> {
        let driver = gil.import(c"leakgate._subjects.driver")?;
        let library = driver.get(gil, "start")?.call(gil, [gil.text(package.name())])?;
        let operations = Op::ALL.iter().map(|&op| library.get(gil, python_name(op)).ok()).collect();
        let live = gil.import(c"sys")?.get(gil, "getallocatedblocks")?.call(gil, [])?;
        objects::start_counting(gil, live.number(gil) as i64);
        Ok(Self { package, driver, library, operations, gpus: OnceLock::new() })
    }

    /// Call it on the thread that runs programs.
    pub fn settle_on_this_thread(&self) {
        Gil::stay();
    }

    /// With its version.
    pub fn title(&self) -> String {
        let gil = Gil::take();
        let title = self.call(&gil, &self.library, "title", []);
        title.map_or(self.package.name().into(), |title| title.to_text(&gil))
    }

    pub fn dialect(&self) -> Dialect {
        let gpus = *self.gpus.get_or_init(|| {
            let gil = Gil::take();
            self.call(&gil, &self.library, "gpus", []).map_or(0, |gpus| gpus.number(&gil) as usize)
        });
        Dialect {
            has_values: gpus == 0 || !IS_ATTACHED.load(Relaxed),
            ..self.package.dialect(gpus)
        }
    }

    pub(super) fn call<const N: usize>(
        &self,
        gil: &Gil,
        module: &Object,
        function: &str,
        arguments: [Object; N],
    ) -> Result<Object, Failure> {
        let result = module.get(gil, function).and_then(|function| function.call(gil, arguments));
        result.map_err(|error| self.failure(gil, error))
    }

    pub(super) fn failure(&self, gil: &Gil, error: Object) -> Failure {
        let holds = |test| {
            let answer =
                self.library.get(gil, test).and_then(|it| it.call(gil, [error.share(gil)]));
            answer.is_ok_and(|answer| answer.number(gil) != 0.0)
        };
        let words = || on_one_line(&error.to_text(gil));
        if holds("is_out_of_memory") {
            Failure::OutOfMemory
        } else if holds("is_unsupported") {
            Failure::Unsupported(words())
        } else {
            let class = error.get(gil, "__class__").and_then(|class| class.get(gil, "__name__"));
            let class = class.unwrap_or_else(|error| error).to_text(gil);
            Failure::Error(on_one_line(&format!("{class}: {}", error.to_text(gil))))
        }
    }
}
