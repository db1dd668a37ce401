//! `emx generate`.

use emx_testkit::{Ran, bounded};

use crate::{EMX, emx, here};

#[test]
fn the_manual_has_every_command_option_and_setting() {
    let ((status, page), help) = (emx(&mut here(), "generate man"), emx(&mut here(), "--help").1);
    assert!(status == 0 && page.matches("\n.TH ").count() == 1, "{page}");
    let page = page.replace("\\-", "-");
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<&str> =
        commands.filter_map(|line| line[2..].split(' ').next()).filter(|name| !["", "help"].contains(name)).collect();
    assert!(commands.contains(&"stat"), "{help}");
    for command in commands {
        let section =
            page.split(".SS ").find(|section| section.starts_with(&format!("\"emx {command}\""))).expect(command);
        let help = emx(&mut here(), &format!("{command} --help")).1;
        let options = help.split([' ', '\n', '[', '`']).filter(|word| word.starts_with("--"));
        options.for_each(|option| assert!(section.contains(option), "{command} {option}"));
    }
    assert!(emx_core::settings::names().all(|name| page.contains(name)));
}

#[test]
fn the_shells_complete_commands_and_options() {
    let script = r#"source <("$0" generate bash)
        try() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _emx emx "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"; }
        try emx doc; try emx stat --w"#;
    assert_eq!(Ran::new(bounded("bash").args(["-c", script, EMX])).stdout, "doctor\n--watch\n");
    assert!(emx(&mut here(), "generate zsh").1.starts_with("#compdef emx"));
    assert!(emx(&mut here(), "generate fish").1.contains("-l watch"));
}
