//! A walk as text, which is printed when it fails and can be replayed.

use std::fmt;

use serde::de::{DeserializeOwned, IntoDeserializer};

#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    Local,
    Git,
    S3,
}

#[derive(Clone, PartialEq)]
pub struct Script {
    pub backend: Backend,
    pub steps: Vec<Step>,
}

/// A verb and its words. One that names a pool or link that is not there does nothing, so any steps
/// can be left out of a script.
#[derive(Clone, PartialEq)]
pub struct Step(Vec<String>);

/// What an edit or an event does to its subject.
pub type Change<T> = fn(&mut T, &Step);

/// One kind of step.
pub struct Verb<F> {
    /// How often it is chosen, beside the others of its table.
    pub weight: u32,
    /// The verb, and then its words: `a|b` for one of those, or a placeholder of `generate.rs`.
    pub pattern: &'static str,
    pub perform: F,
}

/// The verb of this step, if it is in the table.
pub fn find<'a, F>(table: &'a [Verb<F>], step: &Step) -> Option<&'a Verb<F>> {
    table.iter().find(|verb| verb.pattern.split(' ').next() == Some(step.word(0)))
}

impl Step {
    pub fn parse(line: &str) -> Self {
        Self(line.split_whitespace().map(str::to_owned).collect())
    }

    /// The verb is word 0.
    pub fn word(&self, index: usize) -> &str {
        self.0.get(index).unwrap_or_else(|| panic!("`{self}` needs more words"))
    }

    pub fn number(&self, index: usize) -> u32 {
        self.word(index).parse().unwrap_or_else(|error| panic!("`{self}`: {error}"))
    }

    /// The variant of an enum that a word names.
    pub fn choice<T: DeserializeOwned>(&self, index: usize) -> T {
        T::deserialize(self.word(index).into_deserializer())
            .unwrap_or_else(|error: serde::de::value::Error| panic!("`{self}`: {error}"))
    }

    pub fn is_yes(&self, index: usize) -> bool {
        match self.word(index) {
            "yes" => true,
            "no" => false,
            _ => panic!("`{self}` takes yes or no"),
        }
    }
}

impl Script {
    /// A step is a line, and `#` starts a comment.
    pub fn parse(text: &str) -> Self {
        let mut script = Self { backend: Backend::Local, steps: Vec::new() };
        for line in text.lines() {
            let step = Step::parse(line.split('#').next().unwrap_or_default());
            match step.0.first().map(String::as_str) {
                None => {}
                Some("backend") => script.backend = step.choice(1),
                Some(_) => script.steps.push(step),
            }
        }
        script
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(" "))
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.backend {
            Backend::Local => writeln!(f, "backend local")?,
            Backend::Git => writeln!(f, "backend git")?,
            Backend::S3 => writeln!(f, "backend s3")?,
        }
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))
    }
}
