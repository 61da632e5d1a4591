//! Makes a failing script shorter, by leaving out steps for as long as it still fails.

use super::script::{Backend, Script};

/// Replays the script at most `budget` times. `fails` returns how many steps the failure took, so
/// that the rest are dropped at no cost.
pub fn shrink(
    mut script: Script,
    mut budget: u32,
    mut fails: impl FnMut(&Script) -> Option<usize>,
) -> Script {
    let mut attempt = |script: &mut Script, mut candidate: Script| {
        if budget == 0 {
            return false;
        }
        budget -= 1;
        let Some(steps) = fails(&candidate) else { return false };
        candidate.steps.truncate(steps);
        *script = candidate;
        true
    };
    if script.backend != Backend::Local {
        let candidate = Script { backend: Backend::Local, ..script.clone() };
        attempt(&mut script, candidate);
    }
    for length in [6, 3, 1] {
        // From the end, since a step is more often needed by later ones than by earlier ones.
        let mut end = script.steps.len();
        while end >= length {
            let mut candidate = script.clone();
            candidate.steps.drain(end - length..end);
            attempt(&mut script, candidate);
            end = (end - length).min(script.steps.len());
        }
    }
    script
}

#[test]
fn only_the_steps_that_matter_are_kept_and_the_budget_holds() {
    let long = super::generate::script(1).to_string() + "first\ncalm\ncalm\nsecond\ncalm\n";
    let fails = |script: &Script| {
        let position = |verb| script.steps.iter().position(|step| step.word(0) == verb);
        position("first").and(position("second")).map(|index| index + 1)
    };
    let shrunk = shrink(Script::parse(&long), 100, fails);
    assert_eq!(shrunk.to_string(), "backend local\nfirst\nsecond\n");

    let mut replays = 0;
    let hurried = shrink(Script::parse(&long), 2, |script| {
        replays += 1;
        fails(script)
    });
    assert_eq!(replays, 2);
    assert!(fails(&hurried).is_some());
}
