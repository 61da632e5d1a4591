//! Terraform's built-in functions. Arity, conversion, unknown values and sensitivity are handled
//! here, once, so that a function's body sees only what it declared.

mod collection;
mod conversion;
mod encoding;
mod file;
mod format;
mod network;
mod numeric;
mod string;
mod time;
mod yaml;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::LazyLock;

use super::expression::Evaluator;
use super::{Entries, Number, Type, Value};
use crate::diagnostic::Diagnostic;

type Outcome<T = Value> = Result<T, Fault>;

pub(super) struct Fault {
    /// The argument to point at, rather than the whole call.
    pub argument: Option<usize>,
    pub diagnostic: Diagnostic,
}

impl Fault {
    fn at(argument: usize, why: impl ToString) -> Self {
        Self { argument: Some(argument), diagnostic: Diagnostic::error(why.to_string()) }
    }
}

impl From<String> for Fault {
    fn from(why: String) -> Self {
        Diagnostic::error(why).into()
    }
}

impl From<&str> for Fault {
    fn from(why: &str) -> Self {
        Diagnostic::error(why).into()
    }
}

impl From<Diagnostic> for Fault {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { argument: None, diagnostic }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Param {
    Text,
    Num,
    Texts,
    Bools,
    AnyList,
    AnySet,
    Any,
    Nullable,
}

impl Param {
    fn ty(self) -> Type {
        match self {
            Self::Text => Type::String,
            Self::Num => Type::Number,
            Self::Texts => Type::list(Type::String),
            Self::Bools => Type::list(Type::Bool),
            Self::AnyList => Type::list(Type::Any),
            Self::AnySet => Type::set(Type::Any),
            Self::Any | Self::Nullable => Type::Any,
        }
    }
}

/// How far into its arguments a function looks.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// Anything unknown or sensitive inside an argument makes the whole result so.
    Deep,
    /// It only moves elements about, so they stay unknown or sensitive one by one.
    Shallow,
    /// It handles unknown and sensitive arguments itself.
    Raw,
}

pub(super) struct Function {
    name: &'static str,
    params: &'static [Param],
    /// The kind of any further arguments, and how many of them there may be.
    rest: (Param, usize),
    reach: Reach,
    body: fn(&Call) -> Outcome,
}

const fn function(
    name: &'static str,
    params: &'static [Param],
    body: fn(&Call) -> Outcome,
) -> Function {
    Function { name, params, rest: (Param::Any, 0), reach: Reach::Deep, body }
}

impl Function {
    const fn optional(self, param: Param, most: usize) -> Self {
        Self { rest: (param, most), ..self }
    }

    const fn variadic(self, param: Param) -> Self {
        self.optional(param, usize::MAX)
    }

    const fn shallow(self) -> Self {
        Self { reach: Reach::Shallow, ..self }
    }

    const fn raw(self) -> Self {
        Self { reach: Reach::Raw, ..self }
    }

    pub(super) fn call(&self, evaluator: &mut Evaluator, given: &[Value]) -> Outcome {
        let mut arguments = self.convert(given)?;
        let (unknown, sensitive) = match self.reach {
            Reach::Deep => (
                arguments.iter().any(Value::has_unknown),
                arguments.iter().any(Value::has_sensitive),
            ),
            Reach::Shallow => (
                arguments.iter().any(Value::is_unknown),
                arguments.iter().any(|value| value.sensitive),
            ),
            Reach::Raw => (false, false),
        };
        let holds_secret = arguments.iter().any(Value::has_sensitive);
        if unknown {
            return Ok(Value::unknown().marked(holds_secret));
        }
        if self.reach == Reach::Deep {
            evaluator.steps += arguments.iter().map(|value| value.weight() / 1024).sum::<usize>();
            arguments = arguments.iter().map(Value::unmarked).collect();
        }
        let call = Call { arguments: &arguments, evaluator: RefCell::new(evaluator) };
        match (self.body)(&call) {
            Ok(result) => Ok(result.marked(sensitive)),
            Err(fault) if holds_secret => Err(Fault {
                diagnostic: Diagnostic::error(format!("`{}` failed", self.name))
                    .help("the reason is hidden, because an argument is sensitive"),
                ..fault
            }),
            Err(fault) if fault.diagnostic.span.is_some() => Err(fault),
            Err(mut fault) => {
                fault.diagnostic.summary = format!("{}: {}", self.name, fault.diagnostic.summary);
                Err(fault)
            }
        }
    }

    fn convert(&self, given: &[Value]) -> Outcome<Vec<Value>> {
        let (name, least) = (self.name, self.params.len());
        let most = least.saturating_add(self.rest.1);
        if !(least..=most).contains(&given.len()) {
            let wanted = match most {
                usize::MAX => format!("at least {least}"),
                _ if most == least => least.to_string(),
                _ => format!("{least} to {most}"),
            };
            return Err(format!("`{name}` takes {wanted} argument(s), not {}", given.len()).into());
        }
        let convert = |(index, value): (usize, &Value)| {
            let param = self.params.get(index).copied().unwrap_or(self.rest.0);
            if value.is_null() && param != Param::Nullable {
                return Err(Fault::at(index, format!("{name}: this argument cannot be null")));
            }
            value.convert(&param.ty()).map_err(|why| Fault::at(index, format!("{name}: {why}")))
        };
        given.iter().enumerate().map(convert).collect()
    }
}

struct Call<'a, 'e> {
    arguments: &'a [Value],
    evaluator: RefCell<&'a mut Evaluator<'e>>,
}

impl std::ops::Index<usize> for Call<'_, '_> {
    type Output = Value;

    fn index(&self, index: usize) -> &Value {
        &self.arguments[index]
    }
}

impl Call<'_, '_> {
    fn text(&self, index: usize) -> &str {
        self[index].as_str().unwrap_or_default()
    }

    fn number(&self, index: usize) -> Outcome<&Number> {
        self[index].as_number().ok_or_else(|| self.mismatch(index, "a number"))
    }

    fn integer(&self, index: usize) -> Outcome<i64> {
        self.number(index)?.to_i64().ok_or_else(|| Fault::at(index, "a whole number is required"))
    }

    fn size(&self, index: usize) -> Outcome<usize> {
        self.integer(index)?.try_into().map_err(|_| Fault::at(index, "this cannot be negative"))
    }

    fn items(&self, index: usize) -> Outcome<&[Value]> {
        self[index].items().ok_or_else(|| self.mismatch(index, "a list or set"))
    }

    /// The items of a list or tuple: a set will not do.
    fn ordered(&self, index: usize) -> Outcome<&[Value]> {
        let items = self[index].items().filter(|_| !self[index].is_set());
        items.ok_or_else(|| self.mismatch(index, "a list"))
    }

    fn texts(&self, index: usize) -> Outcome<Vec<&str>> {
        let texts = self.items(index)?.iter().map(Value::as_str).collect::<Option<_>>();
        texts.ok_or_else(|| Fault::at(index, "the list cannot hold null"))
    }

    fn entries(&self, index: usize) -> Outcome<&Entries> {
        self[index].entries().ok_or_else(|| self.mismatch(index, "a map"))
    }

    fn mismatch(&self, index: usize, wanted: &str) -> Fault {
        Fault::at(index, format!("{wanted} is required, not {}", self[index].noun()))
    }
}

static ALL: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
    let families = [
        collection::FUNCTIONS,
        conversion::FUNCTIONS,
        encoding::FUNCTIONS,
        file::FUNCTIONS,
        format::FUNCTIONS,
        network::FUNCTIONS,
        numeric::FUNCTIONS,
        string::FUNCTIONS,
        time::FUNCTIONS,
        yaml::FUNCTIONS,
    ];
    families.into_iter().flatten().map(|function| (function.name, function)).collect()
});

pub(super) fn find(name: &str) -> Option<&'static Function> {
    ALL.get(name).copied()
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    ALL.keys().copied().chain(["can", "try"])
}

pub(super) fn unknown(name: &str) -> Diagnostic {
    let error = Diagnostic::error(format!("there is no function `{name}`"));
    match name {
        "timestamp" => {
            error.help("use `plantimestamp`, which is the same in a plan and in its apply")
        }
        "uuid" | "bcrypt" => error.help(
            "its result differs from run to run, so no plan would be \
             empty; pass the value in as a variable",
        ),
        "list" | "map" => error.help(format!("use `to{name}`")),
        _ => error.suggest(name, names()),
    }
}
