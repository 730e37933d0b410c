//! A subject that writes down the calls of a library, and makes none.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use leakgate_probe::lock;

use super::{Call, Code, Description, Error, Library, Result, Subject};

/// The lines of a function's body.
#[derive(Default)]
pub struct Script {
    pub lines: Vec<String>,
    /// Whether each statement goes to a thread of its own.
    pub is_on_thread: bool,
    /// The elements of the last tensor that was made from a list.
    pub numbers: Vec<f64>,
    names_made: usize,
}

impl Script {
    fn placed(&self, expression: String) -> String {
        if self.is_on_thread { format!("on_thread(|| Ok({expression}))?") } else { expression }
    }
}

/// A tensor's variable in a reproducer. `Display` gives its name.
#[derive(Clone)]
pub struct Name(Arc<Variable>);

struct Variable {
    text: Mutex<String>,
    is_moved: AtomicBool,
    script: Arc<Mutex<Script>>,
}

impl Name {
    /// An expression for a call that takes the tensor by value: a clone, or at its last use itself.
    pub fn owned(self) -> String {
        if Arc::strong_count(&self.0) > 1 {
            return format!("{self}.clone()");
        }
        self.0.is_moved.store(true, Relaxed);
        self.to_string()
    }

    pub(crate) fn rename(&self, text: String) {
        *lock(&self.0.text) = text;
    }
}

impl Drop for Variable {
    fn drop(&mut self) {
        if !*self.is_moved.get_mut() {
            let mut script = lock(&self.script);
            let line = script.placed(format!("drop({})", lock(&self.text))) + ";";
            script.lines.push(line);
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&lock(&self.0.text))
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub struct CallRecorder {
    library: Library,
    script: Arc<Mutex<Script>>,
}

impl CallRecorder {
    /// More would not be a short program.
    const NUMBERS_MAX: usize = 4096;

    pub fn new(library: Library) -> Self {
        Self { library, script: Arc::default() }
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        lock(&self.script)
    }

    pub fn spelled(&self, code: Code) -> Result<String> {
        let reason = format!("the adapter's `spell` gave nothing for {code:?}");
        self.library.spell(code).ok_or(Error::unsupported(reason))
    }

    /// The operands that `code` is the last to hold are dropped after it.
    fn bind(&self, code: Code, ending: &str) -> Result<Name> {
        let place = self.script().lines.len();
        let expression = self.spelled(code)? + ending;
        let mut script = self.script();
        script.names_made += 1;
        let text = format!("t{}", script.names_made);
        let line = format!("let {text} = {};", script.placed(expression));
        script.lines.insert(place, line);
        let (text, is_moved, script) = (Mutex::new(text), false.into(), self.script.clone());
        Ok(Name(Arc::new(Variable { text, is_moved, script })))
    }
}

impl Subject for CallRecorder {
    type Tensor = Name;

    fn describe(&self) -> Description {
        unreachable!("it runs in its library's dialect")
    }

    fn apply(&self, call: Call<Name>) -> Result<Name> {
        if let Call::Values(_, numbers) = call {
            if numbers.len() > Self::NUMBERS_MAX {
                return Err(Error::unsupported("it has too many random numbers to write out"));
            }
            self.script().numbers = numbers.into();
        }
        self.bind(Code::Call(call), "")
    }

    fn values(&self, _: &Name) -> Result<Vec<f64>> {
        Err(Error::unsupported("nothing is computed"))
    }

    fn gradients(&self, root: &Name, leaves: &[Name]) -> Result<Vec<Option<Name>>> {
        let backward = self.spelled(Code::Backward(root))?;
        let line = format!("let mut gradients = {};", self.script().placed(backward));
        self.script().lines.push(line);
        let gradient = |leaf| self.bind(Code::Gradient(leaf), ".ok_or(\"no gradient\")?").map(Some);
        let gradients = leaves.iter().map(gradient).collect();
        self.script().lines.push("drop(gradients);".into());
        gradients
    }

    fn empty_cache(&self) -> Result<()> {
        let line = self.library.spell(Code::EmptyCache).map(|expression| expression + ";");
        self.script().lines.extend(line);
        Ok(())
    }
}
