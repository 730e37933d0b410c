//! One finding as text: its headline, its source, where the memory was made and who holds it.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use leakgate_core::finding::{
    Allocation, Cause, Code, Explanation, Finding, Frame, Holder, Origin, Resource, Stack,
    printable,
};

use super::style::{Highlight, Style};
use super::words::{counted, grouped, quantity};

const ORIGINS_SHOWN: usize = 3;
const HOPS_SHOWN: usize = 7;
/// Of a holder after the first.
const FURTHER_HOPS_SHOWN: usize = 3;
const FRAMES_SHOWN: usize = 12;

/// A line's number and text, the column that it starts at, and a label.
type Mark<'a> = (u32, &'a str, Option<u32>, String);

/// A `.leak` program.
#[derive(Clone, Copy)]
pub struct Listing<'a> {
    pub name: &'a str,
    pub text: &'a str,
}

#[derive(Clone, Copy, Default)]
pub struct Diagnostic<'a> {
    pub style: Style,
    pub program: Option<Listing<'a>>,
}

impl Diagnostic<'_> {
    /// Findings with one fingerprint or one named holder are one fault, which is explained once.
    pub fn write_all<'f>(
        &self,
        out: &mut String,
        findings: impl IntoIterator<Item = &'f Finding>,
    ) -> fmt::Result {
        let findings: Vec<_> = findings.into_iter().collect();
        let is_alike = |one: &Finding, other: &Finding| {
            let has_one_holder = one.holder.is_some()
                && one.holder == other.holder
                && one.is_known() == other.is_known()
                && [one, other].iter().all(|it| !matches!(it.cause, Cause::Resident(_)));
            one.fingerprint == other.fingerprint || has_one_holder && !one.is_known()
        };
        for (place, finding) in findings.iter().enumerate() {
            if !findings[..place].iter().any(|earlier| is_alike(earlier, finding)) {
                let also = findings[place + 1..].iter().filter(|later| is_alike(later, finding));
                self.write(
                    out,
                    finding,
                    &Vec::from_iter(also.map(|later| {
                        match later.fingerprint == finding.fingerprint {
                            true => format!("also {later}"),
                            false => format!("also {later} (fingerprint {})", later.fingerprint),
                        }
                    })),
                )?;
            }
        }
        Ok(())
    }

    fn write(&self, out: &mut String, finding: &Finding, also: &[String]) -> fmt::Result {
        let message = printable(&finding.message);
        if let Some(suppression) = &finding.suppression {
            writeln!(
                out,
                "{}: {message}",
                self.style.paint(Highlight::Warning, format!("known {}", finding.kind))
            )?;
            return self.aside(
                out,
                "reason",
                &format!("{} ({})", suppression.reason, suppression.link),
            );
        }
        writeln!(
            out,
            "{}: {}",
            self.style.paint(Highlight::Bad, finding.kind),
            self.style.paint(Highlight::Strong, message)
        )?;
        self.write_origins_and_holders(out, finding)?;
        finding.notes.iter().chain(also).try_for_each(|note| self.aside(out, "note", note))?;
        self.aside(out, "fingerprint", &finding.fingerprint)
    }

    /// The source, the stacks, the origins and the holders.
    pub fn write_origins_and_holders(&self, out: &mut String, finding: &Finding) -> fmt::Result {
        self.write_source(out, finding)?;
        finding.stacks.iter().try_for_each(|stack| self.write_stack(out, stack))?;
        if let Some(explanation) = &finding.explanation {
            if !explanation.origins.is_empty() {
                self.write_origins(out, explanation)?;
            }
            for (place, holder) in explanation.holders.iter().enumerate() {
                self.write_holder(
                    out,
                    holder,
                    if place == 0 { HOPS_SHOWN } else { FURTHER_HOPS_SHOWN },
                )?;
            }
            explanation.help.iter().try_for_each(|help| self.aside(out, "help", help))?;
        }
        Ok(())
    }

    pub fn aside(&self, out: &mut String, label: &str, text: &str) -> fmt::Result {
        writeln!(
            out,
            "  {} {}",
            self.style.paint(Highlight::Strong, format!("{}:", printable(label))),
            printable(text)
        )
    }

    fn write_source(&self, out: &mut String, finding: &Finding) -> fmt::Result {
        let Some(Listing { name, text }) = self.program else {
            let mut explanation = finding.explanation.iter();
            return explanation.try_for_each(|found| self.write_own_source(out, found));
        };
        let showed = finding.line.filter(|_| finding.line != finding.due_line);
        let is_loop = finding.bytes_per_pass.or(finding.count_per_pass).is_some();
        let ends_block =
            |line: u32| text.lines().nth(line as usize - 1).map(str::trim) == Some("}");
        let seen = match showed {
            _ if is_loop => "in each pass of this loop",
            Some(line) if ends_block(line) => "seen here, as the block's variables are dropped",
            _ => "seen here",
        };
        let hops = finding
            .explanation
            .iter()
            .filter_map(|found| found.holders.first())
            .flat_map(|holder| &holder.hops);
        let holders_line = hops
            .filter_map(|hop| hop.allocation.statement)
            .next()
            .filter(|&line| Some(line) != finding.made_line)
            .filter(|&line| !ends_block(line));
        let mut labels: BTreeMap<u32, Vec<&str>> = BTreeMap::new();
        for (line, label) in [
            (finding.made_line, "made here"),
            (holders_line, "its holder is made here"),
            (finding.due_line, "should have died here"),
            (showed, seen),
        ] {
            line.into_iter().for_each(|line| labels.entry(line).or_default().push(label));
        }
        let Some(first) = finding.made_line.or(finding.line) else { return Ok(()) };
        let marks = labels.into_iter().filter_map(|(line, labels)| {
            Some((line, text.lines().nth(line as usize - 1)?, None, labels.join(", and ")))
        });
        self.write_excerpt(out, &format!("{name}:{first}"), &marks.collect::<Vec<_>>())
    }

    /// The line that made the memory, and that of its container if one file has both.
    fn write_own_source(&self, out: &mut String, explanation: &Explanation) -> fmt::Result {
        let made = explanation.origins.first().and_then(|origin| origin.allocation.place());
        let Some((made, mark)) = made.and_then(|frame| Some((frame, mark_at(frame, "made here")?)))
        else {
            return Ok(());
        };
        let sure = explanation.holders.first().filter(|holder| holder.guess.is_none());
        let container = sure.and_then(|holder| holder.hops.iter().nth_back(1)?.allocation.place());
        let container = container.filter(|it| it.file == made.file && it.line != made.line);
        let mut marks = vec![mark];
        marks.extend(container.and_then(|frame| mark_at(frame, "its holder is allocated here")));
        marks.sort();
        let column = made.column.map_or(String::new(), |column| format!(":{column}"));
        self.write_excerpt(out, &format!("{}{column}", made.location()), &marks)
    }

    fn write_excerpt(&self, out: &mut String, place: &str, marks: &[Mark]) -> fmt::Result {
        let width = marks.last().map_or(1, |mark| mark.0.to_string().len());
        let gutter =
            |number: &str| self.style.paint(Highlight::Gutter, format!(" {number:>width$} |"));
        writeln!(
            out,
            " {:width$}{} {}\n{}",
            "",
            self.style.paint(Highlight::Gutter, "-->"),
            printable(place),
            gutter("")
        )?;
        for (line, text, column, label) in marks {
            let start =
                column.map_or(text.len() - text.trim_start().len(), |column| column as usize - 1);
            let (before, rest) = text.split_at(text.floor_char_boundary(start));
            let marked = rest
                .split(if column.is_some() { " //" } else { " #" })
                .next()
                .unwrap_or(rest)
                .trim_end_matches([';', ' ']);
            let [indent, length] = [before, marked].map(|part| printable(part).chars().count());
            let underline =
                self.style.paint(Highlight::Bad, format!("{} {label}", "^".repeat(length.max(1))));
            writeln!(
                out,
                "{} {}\n{} {:indent$}{underline}",
                gutter(&line.to_string()),
                printable(text),
                gutter(""),
                ""
            )?;
        }
        writeln!(out, "{}", gutter(""))
    }

    fn write_origins(&self, out: &mut String, explanation: &Explanation) -> fmt::Result {
        writeln!(
            out,
            "  {}",
            self.style.paint(
                Highlight::Strong,
                if explanation.is_rate { "made, each pass:" } else { "made:" }
            )
        )?;
        let amount = |bytes: f64, blocks: f64| {
            quantity(
                &Resource::RustHeap,
                (bytes > 0.0).then_some(bytes),
                (blocks > 0.0).then_some(blocks),
            )
        };
        let (shown, rest) =
            explanation.origins.split_at(explanation.origins.len().min(ORIGINS_SHOWN));
        let amounts: Vec<_> =
            shown.iter().map(|origin| amount(origin.bytes, origin.blocks)).collect();
        let width = amounts.iter().map(String::len).max().unwrap_or(0);
        for (place, (Origin { allocation, .. }, amount)) in shown.iter().zip(amounts).enumerate() {
            writeln!(out, "    {amount:width$}  {}", printable(&in_words(allocation)))?;
            let named = [allocation.place(), called_by_user(allocation)];
            let inner =
                allocation.innermost_library_frames().filter(|it| !named.contains(&Some(it)));
            for frame in inner.filter(|_| self.program.is_none() || allocation.place().is_none()) {
                writeln!(out, "    {:width$}    inside {}", "", printable(&frame_in_words(frame)))?;
            }
            // Two callers of one helper would look the same.
            let twins = shown.iter().filter(|it| in_words(&it.allocation) == in_words(allocation));
            let callers = if place == 0 { 2 } else { usize::from(twins.count() > 1) };
            for caller in allocation.own_frames().skip(1).take(callers) {
                writeln!(out, "    {:width$}    from {}", "", printable(&frame_in_words(caller)))?;
            }
        }
        if !rest.is_empty() {
            let (bytes, blocks) = rest
                .iter()
                .fold((0.0, 0.0), |sum, origin| (sum.0 + origin.bytes, sum.1 + origin.blocks));
            writeln!(
                out,
                "    {:width$}  from {}",
                amount(bytes, blocks),
                counted(rest.len() as f64, "more place")
            )?;
        }
        Ok(())
    }

    fn write_holder(&self, out: &mut String, holder: &Holder, hops_shown: usize) -> fmt::Result {
        let share = holder.share.filter(|&share| share < 0.95 && self.program.is_none());
        let share = share.map_or(String::new(), |share| format!(" ({:.0}% of it)", 100.0 * share));
        writeln!(
            out,
            "  {} {}{share}",
            self.style.paint(Highlight::Strong, "held by:"),
            printable(&holder.root.description())
        )?;
        let hops = &holder.hops;
        let members = hops.iter().filter(|hop| hop.is_in_cycle).count();
        // A long path keeps both ends. To hide one or two steps would save nothing.
        let hops_shown = if hops.len() <= hops_shown + 2 { hops.len() } else { hops_shown };
        let hidden = hops_shown.div_ceil(2)..hops.len().saturating_sub(hops_shown / 2);
        for (place, hop) in hops.iter().enumerate().filter(|(place, _)| !hidden.contains(place)) {
            if place == hidden.end && !hidden.is_empty() {
                writeln!(
                    out,
                    "     ... {}",
                    counted((hops.len() - hops_shown) as f64, "more step")
                )?;
            }
            let arrow = match place {
                _ if !hop.is_in_cycle => " → ",
                _ if members == 1 => " ↻ ",
                0 => "╭→ ",
                _ if place + 1 == members => "╰─ ",
                _ => "│  ",
            };
            let times = if hop.blocks > 1 {
                format!(" (×{})", grouped(hop.blocks))
            } else {
                String::new()
            };
            writeln!(
                out,
                "    {}{}{times}",
                self.style.paint(Highlight::Gutter, arrow),
                printable(&in_words(&hop.allocation))
            )?;
        }
        holder
            .guess
            .iter()
            .try_for_each(|why| writeln!(out, "    this is a guess: {}", printable(why)))
    }

    fn write_stack(&self, out: &mut String, stack: &Stack) -> fmt::Result {
        writeln!(out, "  {}", self.style.paint(Highlight::Strong, format!("{}:", stack.role)))?;
        let mut frames: Vec<_> =
            stack.frames.iter().filter(|frame| frame.code != Code::Standard).collect();
        // Of a library's frames, the one that the user called says enough.
        let library = frames.iter().position(|frame| frame.code == Code::User).unwrap_or(0);
        frames.drain(..library.saturating_sub(1));
        for frame in frames.iter().take(FRAMES_SHOWN) {
            writeln!(out, "    {}", printable(&frame_in_words(frame)))?;
        }
        match frames.len().saturating_sub(FRAMES_SHOWN) {
            0 => Ok(()),
            more => writeln!(out, "    and {more} more"),
        }
    }
}

fn mark_at<'a>(frame: &'a Frame, label: &str) -> Option<Mark<'a>> {
    Some((frame.line?, frame.text.as_deref()?, frame.column, label.into()))
}

/// The frame of a library that the user's line called.
fn called_by_user(allocation: &Allocation) -> Option<&Frame> {
    allocation.user_frames().next()?;
    let inner = allocation.frames.iter().take_while(|frame| frame.code != Code::User);
    inner.filter(|frame| frame.code == Code::Library).last()
}

pub fn frame_in_words(frame: &Frame) -> String {
    format!("`{}` at {}", frame.label(), frame.location())
}

/// ``Vec in `Net::step` at src/net.rs:7, through `Tensor::matmul` ``.
pub fn in_words(allocation: &Allocation) -> String {
    let mut words = allocation.kind.name().to_owned();
    if let Some(place) = allocation.place() {
        let _ = write!(words, " in {}", frame_in_words(place));
        if let Some(called) = called_by_user(allocation) {
            let library = called.binary.rsplit('/').next().filter(|name| name.contains(".so"));
            let of =
                called.package().or(library).map_or(String::new(), |name| format!(" of {name}"));
            let line = called
                .line
                .filter(|_| library.is_some())
                .map(|_| format!(" at {}", called.location()));
            let _ = write!(words, ", through `{}`{}", called.label(), line.unwrap_or(of));
        }
    }
    allocation.statement.iter().for_each(|line| _ = write!(words, " (program line {line})"));
    words
}
