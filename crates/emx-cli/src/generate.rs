//! `emx generate`: the manual page and the shells' completions, from the definitions of the commands.

use std::process::ExitCode;

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  emx generate man | man -l -
  source <(emx generate bash)")]
pub struct Args {
    /// The manual page, or the shell to complete for
    what: What,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum What {
    Man,
    Bash,
    Zsh,
    Fish,
}

pub fn run(Args { what }: Args, mut command: Command) -> Result<ExitCode> {
    let mut text = Vec::new();
    match what {
        What::Man => text = manual(command)?.into(),
        What::Bash => clap_complete::generate(Shell::Bash, &mut command, "emx", &mut text),
        What::Zsh => clap_complete::generate(Shell::Zsh, &mut command, "emx", &mut text),
        What::Fish => clap_complete::generate(Shell::Fish, &mut command, "emx", &mut text),
    }
    crate::show::print(text)?;
    Ok(ExitCode::SUCCESS)
}

/// One page for all the commands, where `clap_mangen` alone would make one for each.
fn manual(command: Command) -> Result<String> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let man = Man::new(command.clone());
    let mut page = section(|out| man.render_title(out))?;
    page += &section(|out| man.render_name_section(out))?;
    page += &section(|out| man.render_synopsis_section(out))?;
    page += &section(|out| man.render_description_section(out))?;
    page += ".SH COMMANDS\n";
    for each in command.get_subcommands().filter(|each| !each.is_hide_set()) {
        let man = Man::new(each.clone());
        page += &format!(".SS \"emx {}\"\n", each.get_name());
        for part in [Man::render_synopsis_section, Man::render_description_section, Man::render_options_section] {
            let part = section(|out| part(&man, out))?;
            page.extend(part.split_inclusive('\n').map(|line| if line.starts_with(".SH") { ".PP\n" } else { line }));
        }
        page += &verbatim(each);
    }
    Ok(page + ".SH ENVIRONMENT\n" + &verbatim(&command))
}

/// What `render` writes, without the preamble that every part repeats and that the title's has.
fn section(render: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> Result<String> {
    let mut text = Vec::new();
    render(&mut text)?;
    let text = String::from_utf8(text)?;
    Ok(if text.contains("\n.TH ") { text } else { text.replacen(&Roff::new().render(), "", 1) })
}

/// The text that follows a command's options, with its lines as they are.
fn verbatim(command: &Command) -> String {
    let mut roff = Roff::new();
    roff.control("PP", []).control("nf", []);
    for line in command.get_after_help().map(ToString::to_string).unwrap_or_default().lines() {
        roff.text([roman(line)]);
    }
    roff.control("fi", []).to_roff()
}
