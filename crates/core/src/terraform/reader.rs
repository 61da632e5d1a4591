//! Fetches one of Terraform's states.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpuform_lang::config::backend::BackendSettings;
use gpuform_lang::diagnostic::{Diagnostic, Result};
use gpuform_lang::eval::{Entries, Value};
use gpuform_lang::limits::TERRAFORM_STATE_BYTES;

use super::state_file;
use crate::state::State;
use crate::state::bucket::{BucketService, Location};

/// How long a run that can do without today's outputs waits for them.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Reader<'a> {
    pub services: &'static [BucketService],
    pub is_sandbox: bool,
    /// Set to go by the outputs that the last apply used, as far as this state has them.
    pub as_applied: Option<&'a State>,
}

#[derive(Clone)]
pub struct Source {
    pub settings: BackendSettings,
    pub workspace: String,
}

pub enum Answer {
    Outputs {
        location: String,
        outputs: Entries,
    },
    /// It is in a real bucket, and this is a rehearsal.
    NotRead {
        location: String,
    },
    /// It cannot be read, and the run can go on without it.
    Unknown(Diagnostic),
}

enum Place {
    File(PathBuf),
    Bucket(Location),
}

impl Reader<'_> {
    /// `used` names the outputs that the configuration refers to. None stands for all of them.
    pub(super) async fn read(&self, source: &Source, used: Option<&[String]>) -> Result<Answer> {
        let place = self.place(source)?;
        let location = match &place {
            Place::File(path) => path.display().to_string(),
            Place::Bucket(bucket) => bucket.terraform_url(&source.workspace),
        };
        if self.is_sandbox && matches!(&place, Place::Bucket(bucket) if !bucket.is_on_loopback()) {
            return Ok(Answer::NotRead { location });
        }
        let today = || read_outputs(&place, &source.workspace, &location);
        let Some(state) = self.as_applied else {
            return Ok(Answer::Outputs { outputs: today().await?, location });
        };

        let Some(applied) = state.inputs.get(&location) else {
            return Ok(match tokio::time::timeout(PATIENCE, today()).await {
                Ok(Ok(outputs)) => Answer::Outputs { location, outputs },
                Ok(Err(error)) => Answer::Unknown(error),
                Err(_) => Answer::Unknown(Diagnostic::error(format!("{location} does not answer"))),
            });
        };
        let mut outputs = Entries::new();
        for (name, value) in &applied.outputs {
            outputs.insert(name.clone(), value.to_value());
        }
        // gpuform's state lacks sensitive outputs, and outputs that were first used after the last apply.
        // Terraform's state is read only if one of those may be needed.
        let is_settled =
            |name: &String| applied.outputs.contains_key(name) || applied.absent.contains(name);
        if used.is_some_and(|names| names.iter().all(is_settled)) {
            return Ok(Answer::Outputs { location, outputs });
        }
        let others = match tokio::time::timeout(PATIENCE, today()).await {
            Ok(Ok(current)) => current,
            _ => used.into_iter().flatten().map(|name| (name.clone(), Value::unknown())).collect(),
        };
        outputs.extend(others.into_iter().filter(|(name, _)| !is_settled(name)));
        Ok(Answer::Outputs { location, outputs })
    }

    fn place(&self, source: &Source) -> Result<Place> {
        let settings = &source.settings;
        if settings.backend != "local" {
            return Location::new(self.services, settings).map(Place::Bucket);
        }
        const ARGUMENTS: [&str; 2] = ["path", "workspace_dir"];
        if let Some(name) = settings.values.keys().find(|name| !ARGUMENTS.contains(&name.as_str()))
        {
            let error = Diagnostic::error(format!("the `local` backend has no argument `{name}`"));
            return Err(error.suggest(name, ARGUMENTS));
        }
        Ok(Place::File(if source.workspace == "default" {
            settings.get("path").unwrap_or("terraform.tfstate").into()
        } else {
            let folder = settings.get("workspace_dir").unwrap_or("terraform.tfstate.d");
            Path::new(folder).join(&source.workspace).join("terraform.tfstate")
        }))
    }
}

async fn read_outputs(place: &Place, workspace: &str, location: &str) -> Result<Entries> {
    let text = match place {
        Place::File(path) => {
            read_file(path).map_err(|error| Diagnostic::io("read", path, &error))?
        }
        Place::Bucket(bucket) => bucket.read_terraforms(workspace).await?.ok_or_else(|| {
            Diagnostic::error(format!("there is no state at {location}"))
                .help("check `config` and `workspace`, and that Terraform has applied there")
        })?,
    };
    state_file::outputs(&text).map_err(|why| Diagnostic::error(format!("{location} {why}")))
}

fn read_file(path: &Path) -> std::io::Result<String> {
    let text = std::io::read_to_string(std::fs::File::open(path)?.take(TERRAFORM_STATE_BYTES + 1))?;
    if text.len() as u64 > TERRAFORM_STATE_BYTES {
        let limit = TERRAFORM_STATE_BYTES >> 20;
        return Err(std::io::Error::other(format!("it is over the limit of {limit} MiB")));
    }
    Ok(text)
}
