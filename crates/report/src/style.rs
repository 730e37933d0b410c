//! Colour, where a terminal wants it.

#[derive(Clone, Copy, Default)]
pub struct Style {
    pub has_colour: bool,
}

#[derive(Clone, Copy)]
pub enum Highlight {
    Bad,
    Warning,
    Strong,
    Gutter,
    Good,
}

impl Style {
    pub fn of(stream: &impl std::io::IsTerminal) -> Self {
        let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        Self { has_colour: stream.is_terminal() && !is_refused }
    }

    pub fn paint(self, highlight: Highlight, text: impl std::fmt::Display) -> String {
        let code = match highlight {
            Highlight::Bad => "1;31",
            Highlight::Warning => "1;33",
            Highlight::Strong => "1",
            Highlight::Gutter => "1;34",
            Highlight::Good => "1;32",
        };
        if self.has_colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_string() }
    }
}
