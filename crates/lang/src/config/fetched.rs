//! What a module from git may not declare. Its author must not be able to run a command on the
//! machine that plans and applies, or to read the state that its credentials open.

use super::Config;
use super::module::Module;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::eval::{Expr, Value};

pub fn check(config: &Config, diagnostics: &mut Diagnostics) {
    for module in config.modules.iter().filter(|module| module.repository.is_some()) {
        for block in module.resources.values() {
            if module.vocabulary.private_sources.contains(&block.kind.as_str()) {
                let summary = format!("a module from git cannot have a {}", block.kind);
                let help = "declare it in the caller, and pass in what the module needs";
                diagnostics.push(Diagnostic::error(summary).at(&block.meta.span).help(help));
            }
            for name in module.vocabulary.local_commands {
                if let Some(expr) = block.arguments.get(*name)
                    && !is_from_caller(config, module, expr)
                {
                    let summary = format!("a module from git gets `{name}` only from its caller");
                    let help = format!(
                        "it runs on this machine, so write exactly `{name} = var.NAME`, \
                         and give that variable no default but null or []"
                    );
                    diagnostics.push(Diagnostic::error(summary).at(&expr.span).help(help));
                }
            }
        }
    }
}

/// Whether `expr` is only a variable, which only the user's own configuration can give a value.
fn is_from_caller(config: &Config, module: &Module, expr: &Expr) -> bool {
    if module.repository.is_none() {
        return true;
    }
    let Some(name) = expr.span.text().trim().strip_prefix("var.") else { return false };
    let (Some(variable), Some((caller, call))) = (module.variables.get(name), &module.caller)
    else {
        return false;
    };
    // The module's author writes the default, so it must not hold a command.
    let is_empty =
        |value: &Value| value.is_null() || value.items().is_some_and(<[Value]>::is_empty);
    if let Some(default) = &variable.default
        && !is_empty(default)
    {
        return false;
    }
    let caller = &config.modules[*caller];
    let argument = caller.calls.get(call).and_then(|call| call.arguments.get(name));
    argument.is_none_or(|(_, expr)| is_from_caller(config, caller, expr))
}
