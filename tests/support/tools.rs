//! Other people's programs, which `.ci/run` installs and a plain checkout may lack.

use std::io::Write;
use std::path::PathBuf;

/// None if it is not on PATH. The test is then skipped, unless `GPUFORM_REQUIRE_TOOLS` is set.
pub fn find(program: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap();
    let found = std::env::split_paths(&folders)
        .map(|folder| folder.join(program))
        .find(|path| path.exists());
    if found.is_none() {
        assert!(std::env::var_os("GPUFORM_REQUIRE_TOOLS").is_none(), "{program} is not on PATH");
        // The test runner would hold back what `eprintln!` prints.
        std::io::stderr()
            .write_all(format!("skipped: {program} is not on PATH\n").as_bytes())
            .unwrap();
    }
    found
}
