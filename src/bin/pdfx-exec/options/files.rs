//! The flags for inputs, outputs and the report.

use std::ffi::OsString;
use std::path::PathBuf;

use pdfx_sandbox::task::Input;
use pdfx_sandbox::{Replace, Result, Wanted};

#[derive(clap::Args, Debug, Default)]
#[command(next_help_heading = "Files")]
pub struct FileArgs {
    /// Copy a file or folder into /work under its base name
    #[arg(short, long, value_name = "PATH")]
    input: Vec<PathBuf>,
    /// Copy a file or folder into /work under another name
    #[arg(long, num_args = 2, value_names = ["PATH", "NAME"], allow_hyphen_values = true)]
    input_as: Vec<PathBuf>,
    /// A file that the tool must produce, or a glob pattern that must match
    #[arg(short, long, value_name = "NAME")]
    output: Vec<OsString>,
    /// As --output, but it may match nothing
    #[arg(long, value_name = "NAME")]
    optional_output: Vec<OsString>,
    /// Where outputs are delivered [default: .]
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Always replace existing files [default: only a literal name, after exit 0]
    #[arg(long)]
    overwrite: bool,
    /// Write the JSON report here, whatever happens
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
}

impl FileArgs {
    /// Takes one flag without clap. `false` means that it was given before, and may not be repeated.
    pub fn take(&mut self, flag: &str, mut value: impl FnMut() -> Option<PathBuf>) -> Option<bool> {
        match flag {
            "-i" | "--input" => self.input.push(value()?),
            "--input-as" => self.input_as.extend([value()?, value()?]),
            "-o" | "--output" => self.output.push(value()?.into()),
            "--optional-output" => self.optional_output.push(value()?.into()),
            "--output-dir" => return Some(self.output_dir.replace(value()?).is_none()),
            "--overwrite" => return Some(!std::mem::replace(&mut self.overwrite, true)),
            "--report" => return Some(self.report.replace(value()?).is_none()),
            _ => return None,
        }
        Some(true)
    }

    pub fn output_dir(&self) -> PathBuf {
        self.output_dir.clone().unwrap_or(".".into())
    }

    /// `parse` reads each name of `--output` and `--optional-output`.
    pub fn outputs(&self, parse: impl Fn(&OsString) -> Result<Wanted>) -> Result<Vec<Wanted>> {
        let optional = self.optional_output.iter().map(|name| parse(name).map(Wanted::optional));
        self.output.iter().map(&parse).chain(optional).collect()
    }

    pub fn replace(&self) -> Replace {
        if self.overwrite { Replace::Always } else { Replace::Named }
    }

    pub fn inputs(&self) -> Result<Vec<Input>> {
        let (pairs, _) = self.input_as.as_chunks();
        let renamed = pairs.iter().cloned().map(|[path, name]| Ok(Input { path, name }));
        self.input.iter().map(|path| Input::under_base_name(path)).chain(renamed).collect()
    }
}
