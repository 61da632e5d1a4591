//! Problems to show the user, each pointing at its source where it has one.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use miette::{LabeledSpan, NamedSource, SourceCode};

pub type Source = Arc<NamedSource<String>>;
pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

pub fn source(name: &str, text: impl Into<String>) -> Source {
    Arc::new(NamedSource::new(name, text.into()))
}

#[derive(Debug, Clone)]
pub struct Span {
    pub source: Source,
    pub range: Range<usize>,
}

impl Span {
    pub fn of(source: &Source, item: &impl hcl::edit::Span) -> Self {
        Self { source: source.clone(), range: item.span().unwrap_or_default() }
    }

    pub fn text(&self) -> &str {
        self.source.inner().get(self.range.clone()).unwrap_or_default()
    }

    /// The line and column of a byte offset, both from 1.
    pub fn position(&self, offset: usize) -> (usize, usize) {
        let before = self.source.inner().get(..offset).unwrap_or_default();
        let line = before.rsplit('\n').next().unwrap_or_default();
        (before.matches('\n').count() + 1, line.chars().count() + 1)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source.name(), self.position(self.range.start).0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Warning,
    Error,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{summary}")]
pub struct Diagnostic {
    pub severity: Severity,
    pub summary: String,
    pub span: Option<Span>,
    pub help: Option<String>,
    /// Which instance of a repeated block it is about.
    pub instance: Option<Box<str>>,
}

impl Diagnostic {
    pub fn error(summary: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            summary: summary.into(),
            span: None,
            help: None,
            instance: None,
        }
    }

    pub fn warning(summary: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(summary) }
    }

    pub fn io(attempt: &str, path: &std::path::Path, error: &impl fmt::Display) -> Self {
        Self::error(format!("cannot {attempt} {}: {error}", path.display()))
    }

    /// Points at `span`, unless it already points somewhere more exact.
    pub fn at(mut self, span: &Span) -> Self {
        // Settings that no file gave have a span with no name.
        self.span = self.span.or_else(|| (!span.source.name().is_empty()).then(|| span.clone()));
        self
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Adds "did you mean" if a known name is close to `given`, or else lists them if they are few.
    pub fn suggest<S: AsRef<str>>(self, given: &str, known: impl IntoIterator<Item = S>) -> Self {
        let known: Vec<S> = known.into_iter().collect();
        let mut names: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
        names.sort_unstable();
        names.dedup();
        match closest(given, &names) {
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None if (1..=24).contains(&names.len()) => {
                self.help(format!("the choices are: {}", names.join(", ")))
            }
            None => self,
        }
    }
}

fn closest<'a>(given: &str, names: &[&'a str]) -> Option<&'a str> {
    let given: String = given.to_lowercase().chars().take(100).collect();
    let scored = names.iter().map(|&name| {
        let lower = name.to_lowercase();
        let distance = strsim::damerau_levenshtein(&given, &lower);
        let contained =
            lower.len().min(given.len()) > 3 && (lower.contains(&given) || given.contains(&lower));
        (distance, contained, name)
    });
    scored
        .filter(|&(distance, contained, _)| contained || distance <= (given.len() / 3).max(1))
        .min_by_key(|&(distance, ..)| distance)
        .map(|(.., name)| name)
}

impl miette::Diagnostic for Diagnostic {
    fn severity(&self) -> Option<miette::Severity> {
        Some(match self.severity {
            Severity::Warning => miette::Severity::Warning,
            Severity::Error => miette::Severity::Error,
        })
    }

    fn help<'a>(&'a self) -> Option<Box<dyn fmt::Display + 'a>> {
        Some(Box::new(self.help.as_ref()?))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(self.span.as_ref()?.source.as_ref())
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let range = self.span.as_ref()?.range.clone();
        Some(Box::new(std::iter::once(LabeledSpan::new_primary_with_span(
            self.instance.as_ref().map(|instance| format!("in {instance}")),
            range,
        ))))
    }
}

/// Problems collected over a run, so that all of them are reported together.
#[derive(Debug, Clone, Default)]
pub struct Diagnostics {
    items: Vec<Diagnostic>,
    errors: usize,
}

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.errors += usize::from(diagnostic.severity == Severity::Error);
        self.items.push(diagnostic);
    }

    pub fn append(&mut self, other: Self) {
        self.errors += other.errors;
        self.items.extend(other.items);
    }

    /// Keeps the error, if there is one, so that the caller can go on to find more.
    pub fn take<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|diagnostic| self.push(diagnostic)).ok()
    }

    pub fn count(&self) -> usize {
        self.items.len()
    }

    /// Says which instance everything after the first `count` problems is about.
    pub fn attribute(&mut self, count: usize, instance: &str) {
        for item in self.items.iter_mut().skip(count) {
            item.instance.get_or_insert_with(|| instance.into());
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&Diagnostic) -> bool) {
        self.items.retain(keep);
        self.errors = self.items.iter().filter(|item| item.severity == Severity::Error).count();
    }

    pub fn into_warnings(mut self) -> Self {
        for item in &mut self.items {
            item.severity = Severity::Warning;
        }
        Self { errors: 0, ..self }
    }

    pub fn error_count(&self) -> usize {
        self.errors
    }

    /// Fails with everything collected so far if any of it is an error.
    pub fn check(&mut self) -> Result<(), Self> {
        if self.errors > 0 { Err(std::mem::take(self)) } else { Ok(()) }
    }

    /// Warnings first, then in source order. Each instance of a repeated block raises the same
    /// problem, which is given once.
    pub fn sorted(&self) -> Vec<&Diagnostic> {
        fn key(item: &Diagnostic) -> impl Ord {
            let place = item.span.as_ref().map(|span| (span.source.name(), span.range.start));
            (item.severity, place, &item.summary)
        }
        let mut items: Vec<_> = self.items.iter().collect();
        items.sort_by_key(|item| key(item));
        items.dedup_by_key(|item| key(item));
        items
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        let mut all = Self::default();
        all.push(diagnostic);
        all
    }
}
