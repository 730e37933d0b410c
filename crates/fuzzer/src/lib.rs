//! The `.leak` language, and all that generates, runs and judges its programs. It knows no engine.

pub mod generate;
pub mod model;
pub mod oracle;
pub mod program;
pub mod run;
pub mod subject;
