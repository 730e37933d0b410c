//! The tracker's library, which has this process's journal and takes its stacks.

use std::env;
use std::mem::transmute;
use std::sync::LazyLock;

use leakgate_journal::Connection;

use crate::entry::SETTINGS;
use crate::system::Library;

/// A process in which this is set is served and not reported.
const IGNORE_VARIABLE: &str = "LEAKGATE_EXEC_IGNORE";

pub struct Recorder {
    pub connection: &'static Connection,
    /// Gives the number of the present stack.
    pub caller: extern "C" fn() -> u32,
}

/// `None` where nobody would read it.
pub static RECORDER: LazyLock<Option<Recorder>> = LazyLock::new(|| {
    let (path, _) = SETTINGS.as_ref().filter(|_| env::var_os(IGNORE_VARIABLE).is_none())?;
    let library = Library::open(path.as_ref())?;
    type Connect = extern "C" fn() -> Option<&'static Connection>;
    // SAFETY: these names have these types.
    unsafe {
        Some(Recorder {
            connection: transmute::<usize, Connect>(library.symbol("leakgate_connect")?)()?,
            caller: transmute::<usize, extern "C" fn() -> u32>(library.symbol("leakgate_caller")?),
        })
    }
});
