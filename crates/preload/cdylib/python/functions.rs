//! The functions that `_agent.py` is given. Its `Native` says what each does.

use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use leakgate_journal::{Connection, Line};
use leakgate_track::python::api::{Gil, Object, Raw};
use leakgate_track::python::search::{self, Query};
use leakgate_track::python::{self, AllocatorHooks, Markers};
use leakgate_track::record::{self, SiteRise, sampling};

use crate::{connection, contained, sites};

type Outcome = Result<Object, Object>;

macro_rules! functions {
    ($gil:ident: $($name:ident)*) => {
        $gil.dict([$({
            extern "C" fn entry(_: Raw, arguments: Raw) -> Raw {
                enter($name, arguments)
            }
            (stringify!($name), $gil.function(c"leakgate", entry))
        }),*])
    };
}

pub fn all(gil: &Gil) -> Object {
    functions!(gil: attach at_exit count_step garbage report search set_gauges site_at)
}

fn enter(body: fn(&Gil, &Connection, &[Object]) -> Outcome, arguments: Raw) -> Raw {
    let gil = Gil::take();
    let outcome = contained(|| {
        // SAFETY: Python has given the tuple.
        let arguments = unsafe { gil.borrowed(arguments) }.items(&gil);
        Some(body(&gil, connection::current()?, &arguments))
    });
    let outcome = outcome.flatten().unwrap_or_else(|| Ok(gil.none()));
    outcome.map(Object::into_raw).unwrap_or_else(|error| {
        gil.raise(&error);
        ptr::null_mut()
    })
}

fn attach(gil: &Gil, connection: &Connection, arguments: &[Object]) -> Outcome {
    // No code object has this address.
    const NONE: usize = 1;
    let [running, import] = [0, 1].map(|place| arguments[place].number(gil) as usize);
    // What imported a module says nothing of its memory, and would make each of its stacks long.
    let bases = [if sampling::is_on() { import } else { NONE }, NONE];
    let has_frames = python::attach(Some(Markers { running, bases, own: NONE }));
    if has_frames {
        let libraries = arguments[2..].iter().map(|folder| folder.to_text(gil)).collect();
        connection.write(super::INHERITED.get_or_init(|| Line::Python { libraries }));
    }
    let samples = has_frames && sampling::is_on();
    mem::forget(samples.then(AllocatorHooks::install));
    Ok(gil.flag(samples))
}

fn at_exit(gil: &Gil, _: &Connection, _: &[Object]) -> Outcome {
    super::at_exit(gil);
    Ok(gil.none())
}

fn count_step(gil: &Gil, connection: &Connection, _: &[Object]) -> Outcome {
    connection.journal.gauges.steps.fetch_add(1, Relaxed);
    Ok(gil.none())
}

fn garbage(gil: &Gil, _: &Connection, arguments: &[Object]) -> Outcome {
    // No bytecode runs, so no other thread can find our references to an object that it is building.
    let mut objects = Vec::new();
    for generation in &arguments[1..] {
        objects.extend(arguments[0].call(gil, [generation.share(gil)])?.items(gil));
    }
    Ok(gil.list(search::garbage_among(gil, objects)))
}

fn report(gil: &Gil, connection: &Connection, arguments: &[Object]) -> Outcome {
    let [word, text] = [0, 1].map(|place| arguments[place].to_text(gil));
    Line::parse(&format!("{word} {text}")).inspect(|line| connection.write(line));
    Ok(gil.none())
}

fn search(gil: &Gil, connection: &Connection, arguments: &[Object]) -> Outcome {
    let (request, all) = (&connection.journal.request, record::all_sites());
    let asked = request.suspects.iter().take(request.length.load(Relaxed) as usize);
    let suspects = Vec::from_iter(asked.filter_map(|suspect| {
        let [site, bytes, blocks] = suspect.each_ref().map(|word| word.load(Relaxed));
        Some(SiteRise { site: all.get(site as usize)?, bytes: bytes as f64, blocks: blocks as f64 })
    }));
    suspects.iter().for_each(|rise| sites::publish(rise.site));
    search::search(gil, &Query { suspects: &suspects, since: 0, settled: vec![] }, &arguments[0])
}

fn set_gauges(gil: &Gil, connection: &Connection, arguments: &[Object]) -> Outcome {
    let gauges = &connection.journal.gauges;
    for (gauge, value) in
        [&gauges.garbage_sightings].into_iter().chain(&gauges.libraries).zip(arguments)
    {
        gauge.store(value.number(gil) as i64, Relaxed);
    }
    Ok(gil.none())
}

fn site_at(gil: &Gil, _: &Connection, arguments: &[Object]) -> Outcome {
    let site =
        record::site_at(arguments[0].number(gil) as usize).inspect(|site| sites::publish(site));
    Ok(site.map_or(gil.none(), |site| gil.int(site.number as i64)))
}
