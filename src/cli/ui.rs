//! The terminal. Results go to standard output, and everything else to standard error.

use std::collections::BTreeSet;
use std::io::{self, BufRead, IsTerminal, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result, Severity, Span, source};
use miette::{GraphicalReportHandler, GraphicalTheme};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::events::{self, Event, Problem};
use crate::render::{self, escape_controls};

/// Whether everything is said as events, on standard output.
static EVENTS: AtomicBool = AtomicBool::new(false);

/// Whether an event could not be written. Notes and diagnostics then go to standard error.
static EVENTS_LOST: AtomicBool = AtomicBool::new(false);

static VERBOSE: AtomicBool = AtomicBool::new(false);

pub fn start_events() {
    EVENTS.store(true, Ordering::Relaxed);
    event(&Event::Version {
        gpuform: env!("CARGO_PKG_VERSION"),
        format_version: events::FORMAT_VERSION,
    });
}

pub fn has_events() -> bool {
    EVENTS.load(Ordering::Relaxed)
}

pub fn has_lost_events() -> bool {
    EVENTS_LOST.load(Ordering::Relaxed)
}

fn writes_events() -> bool {
    has_events() && !has_lost_events()
}

/// Says nothing unless events were asked for. An apply is not stopped halfway for want of a
/// reader, so a failed write only decides the exit code.
pub fn event(event: &Event) {
    if writes_events()
        && let Ok(line) = serde_json::to_string(event)
        && let Err(error) = raw(&(line + "\n"))
    {
        EVENTS_LOST.store(true, Ordering::Relaxed);
        diagnostics(&error.into());
    }
}

pub fn view() -> render::View {
    let size = terminal_size::terminal_size_of(io::stdout());
    let width = size.map(|(terminal_size::Width(columns), _)| columns.into());
    render::View { is_verbose: VERBOSE.load(Ordering::Relaxed), width }
}

pub fn start(no_color: bool, is_verbose: bool) {
    VERBOSE.store(is_verbose, Ordering::Relaxed);
    if no_color {
        anstream::ColorChoice::Never.write_global();
    }
    // The SDKs' own logs show tokens and keys, so only gpuform's can be turned on.
    if let Some(level) =
        std::env::var("GPUFORM_LOG").ok().and_then(|level| level.parse::<LevelFilter>().ok())
    {
        let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr);
        tracing_subscriber::registry()
            .with(layer.with_filter(Targets::new().with_target("gpuform", level)))
            .init();
    }
}

/// A reader that has gone away, as `head` does, is no error.
pub fn written(result: io::Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Diagnostic::io("write to", Path::new("standard output"), &error))
        }
        _ => Ok(()),
    }
}

fn write(mut to: impl Write, text: &str) -> Result<()> {
    written(to.write_all(text.as_bytes()).and_then(|()| to.flush()))
}

/// A result for people, with its colours dropped where they are not wanted.
pub fn print(text: &str) -> Result<()> {
    if has_events() {
        note(text);
        return Ok(());
    }
    let text = &render::visible(text);
    // Standard output is flushed at each line, and colours would cut the text into many writes.
    match anstream::AutoStream::choice(&io::stdout()) {
        anstream::ColorChoice::Never => raw(&anstream::adapter::strip_str(text).to_string()),
        _ => write(anstream::stdout().lock(), text),
    }
}

/// A result for programs, byte for byte.
pub fn raw(text: &str) -> Result<()> {
    write(io::stdout().lock(), text)
}

pub fn json(document: &impl serde::Serialize) -> Result<()> {
    raw(&gpuform_core::state::sorted_json(document)?)
}

pub fn note(line: &str) {
    if writes_events() {
        return event(&Event::Note {
            message: anstream::adapter::strip_str(line).to_string().trim(),
        });
    }
    let _ = write(anstream::stderr().lock(), &format!("{}\n", render::visible(line)));
}

pub fn diagnostics(diagnostics: &Diagnostics) {
    const MOST: usize = 50;
    if writes_events() {
        let problems = diagnostics.sorted().into_iter().map(Problem::of);
        return problems.for_each(|diagnostic| event(&Event::Diagnostic { diagnostic }));
    }
    // The room that is left beside `warning:`. Text for a log is not wrapped.
    let size = terminal_size::terminal_size_of(io::stderr());
    let width = size.map(|(terminal_size::Width(columns), _)| usize::from(columns).max(40) - 7);
    let handler = GraphicalReportHandler::new_themed(GraphicalTheme::unicode())
        .with_wrap_lines(width.is_some())
        .with_width(width.unwrap_or(200))
        .with_break_words(false)
        .with_word_separator(textwrap::WordSeparator::AsciiSpace)
        .with_word_splitter(textwrap::WordSplitter::NoHyphenation)
        .with_context_lines(1);
    let mut all = diagnostics.sorted();
    // A region that is down is one problem, however many blocks run into it.
    let general: BTreeSet<_> = all
        .iter()
        .filter(|item| item.span.is_none())
        .map(|&item| (&item.summary, &item.help))
        .collect();
    all.retain(|item| item.span.is_none() || !general.contains(&(&item.summary, &item.help)));
    let (warnings, errors): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|item| item.severity == Severity::Warning);
    for (items, noun, style) in
        [(warnings, "warning", render::YELLOW), (errors, "error", render::RED)]
    {
        for &item in items.iter().take(MOST) {
            let mut shown = Diagnostic {
                summary: escape_controls(&item.summary),
                help: item.help.as_deref().map(escape_controls),
                ..item.clone()
            };
            // A line of a megabyte helps nobody.
            if let Some(span) = shown.span.take_if(|span| {
                span.range.len() > 4000 || span.source.inner().lines().any(|line| line.len() > 4000)
            }) {
                shown.summary = format!("{span}: {}", shown.summary);
            }
            shown.span = shown.span.as_ref().map(harmless_source);
            let mut text = String::new();
            let _ = handler.render_report(&mut text, &shown);
            // The noun takes the place of the icon that the report starts with.
            let text = text.split_once(['×', '⚠']).map_or(&*text, |(_, rest)| rest);
            note(&format!("{}{text}", render::paint(style.bold(), format!("{noun}:"))));
        }
        if items.len() > MOST {
            note(&format!("…and {}.", render::count(items.len() - MOST, &format!("more {noun}"))));
        }
    }
}

/// The same place in a file whose text is safe to show, so that the marks under it still line up.
fn harmless_source(span: &Span) -> Span {
    let text = span.source.inner();
    let escape = |part: &str| escape_controls(&part.replace("\r\n", "\n"));
    let offset = |offset: usize| escape(&text[..text.floor_char_boundary(offset)]).len();
    Span {
        source: source(&escape_controls(span.source.name()), escape(text)),
        range: offset(span.range.start)..offset(span.range.end),
    }
}

pub fn is_interactive() -> bool {
    io::stdin().is_terminal()
}

/// A pipe may hold the answer, but one that stays silent must not hang a CI job.
pub async fn ask(prompt: &str) -> Result<Option<String>> {
    // On a thread of its own, so that an interrupt is still seen.
    let prompt = prompt.to_owned();
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(read_line(&prompt)));
    let time_to_answer = if is_interactive() {
        std::time::Duration::MAX
    } else {
        std::time::Duration::from_secs(10)
    };
    let answer = tokio::time::timeout(time_to_answer, receiver)
        .await
        .ok()
        .and_then(Result::ok)
        .unwrap_or(Ok(None))?;
    if answer.is_none() {
        note("");
    }
    Ok(answer)
}

/// None at the end of input.
pub fn read_line(prompt: &str) -> Result<Option<String>> {
    let _ = write(anstream::stderr().lock(), &render::visible(prompt));
    let mut line = String::new();
    let read = io::stdin()
        .lock()
        .read_line(&mut line)
        .map_err(|error| Diagnostic::io("read", Path::new("standard input"), &error))?;
    Ok((read > 0).then_some(line))
}

/// Prints the errors of one part of a command that goes on.
pub fn failed(errors: Diagnostics) -> super::Exit {
    diagnostics(&errors);
    super::Exit::Error
}
