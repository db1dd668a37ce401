//! `emx run`, with stand-ins for the launchers that print what they were given.
//! crates/emx-mpi-tests has it start real jobs.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A prefix with emx in `bin`, its provider in `lib/libfabric`, and launchers in `mpi`.
struct Site {
    root: PathBuf,
    /// A file cannot be run while a child that another test has just forked holds it open for writing.
    _alone: MutexGuard<'static, ()>,
}

struct Ran {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Ran {
    fn has_line(&self, line: &str) -> bool {
        self.stdout.lines().any(|printed| printed == line)
    }

    fn value(&self, name: &str) -> &str {
        self.stdout.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
    }

    #[track_caller]
    fn assert_refused(&self, words: &[&str]) {
        assert_eq!((self.status, &*self.stdout), (1, ""), "{}", self.stderr);
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{}", self.stderr);
    }
}

impl Site {
    fn new() -> Self {
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = fs::canonicalize(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let site = Self { root: folder.join(format!("run-{}", std::process::id())), _alone };
        for folder in ["bin", "lib/libfabric", "mpi"] {
            fs::create_dir_all(site.root.join(folder)).unwrap();
        }
        let (from, to) = (env!("CARGO_BIN_EXE_emx"), site.root.join("bin/emx"));
        fs::hard_link(from, &to).or_else(|_| fs::copy(from, &to).map(drop)).unwrap();
        fs::write(site.root.join("lib/libfabric/libemx-fi.so"), "").unwrap();
        for launcher in ["mpiexec.hydra", "mpirun", "srun", "script"] {
            site.script(launcher, "echo \"arguments=$*\"; env; exit 7");
        }
        symlink("mpiexec.hydra", site.root.join("mpi/mpiexec")).unwrap();
        site.script("mpichversion", "printf 'MPICH Device:\\tch4:ucx ofi\\n'");
        site.script("ompi_info", "echo mca:mtl:ofi:version:component:5.0.0");
        site
    }

    fn script(&self, name: &str, body: &str) {
        let path = self.root.join("mpi").join(name);
        fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn run(&self, environment: &[(&str, &str)], command: &str) -> Ran {
        let path = format!("{}/mpi:{}", self.root.display(), std::env::var("PATH").unwrap());
        let mut emx = Command::new(self.root.join("bin/emx"));
        emx.env_clear().env("PATH", path).envs(environment.iter().copied()).arg("run").args(command.split(' '));
        let output = emx.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { status: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.root);
    }
}

#[test]
fn the_job_gets_the_variables_and_keeps_its_arguments_and_status() {
    let site = Site::new();
    for launcher in ["mpiexec", "mpirun"] {
        let ran = site.run(&[], &format!("{launcher} -n 4 ./app --help"));
        assert_eq!((ran.status, ran.value("arguments"), &*ran.stderr), (7, "-n 4 ./app --help", ""));
        assert_eq!(ran.value("FI_PROVIDER_PATH"), site.root.join("lib/libfabric").to_str().unwrap());
        for line in ["FI_PROVIDER=emx", "MPIR_CVAR_CH4_NETMOD=ofi", "OMPI_MCA_pml=cm", "OMPI_MCA_osc=^ucx"] {
            assert!(ran.has_line(line), "{line}");
        }
        assert!(ran.value("OMPI_MCA_btl").starts_with("^tcp"));
    }
}

#[test]
fn the_provider_beside_the_program_comes_first_and_a_missing_one_is_an_error() {
    let site = Site::new();
    fs::write(site.root.join("bin/libemx_fi.so"), "").unwrap();
    assert_eq!(site.run(&[], "mpiexec app").value("FI_PROVIDER_PATH"), site.root.join("bin").to_str().unwrap());
    fs::remove_file(site.root.join("bin/libemx_fi.so")).unwrap();
    fs::remove_dir_all(site.root.join("lib")).unwrap();
    let mend = format!("install-provider PREFIX='{}'", site.root.display());
    site.run(&[], "mpiexec app").assert_refused(&["lib/libfabric", "make -C '/", &mend]);
}

#[test]
fn a_bad_setting_or_a_missing_launcher_is_an_error() {
    let site = Site::new();
    site.run(&[("EMX_LINKS", "pigeon")], "mpiexec app").assert_refused(&["EMX_LINKS", "pigeon", "udp"]);
    site.run(&[], "no-such-launcher app").assert_refused(&["no-such-launcher"]);
}

#[test]
fn an_mpi_without_libfabric_is_refused() {
    let site = Site::new();
    for device in ["ch4:ucx", "ch3:nemesis", "ch3:nemesis:ofi"] {
        site.script("mpichversion", &format!("echo 'MPICH Device: {device}'"));
        site.run(&[], "mpiexec app").assert_refused(&[device, "apt install openmpi-bin", "--with-device=ch4:ofi"]);
    }
    site.script("ompi_info", "echo mca:pml:ob1:version:component:5.0.0");
    site.run(&[], "mpirun app").assert_refused(&["mtl/ofi", "--with-ofi"]);
}

#[test]
fn an_unknown_mpi_runs_with_a_warning() {
    let ran = Site::new().run(&[("EMX_STATS", "1")], "script");
    assert_eq!((ran.status, ran.value("FI_PROVIDER")), (7, "emx"));
    assert!(ran.stderr.contains("cannot tell"), "{}", ran.stderr);
    assert!(ran.value("OMPI_MCA_mca_base_env_list").contains("EMX_STATS"));
}

#[test]
fn open_mpi_5_gets_pml_ob1_for_fault_tolerance_or_on_request() {
    let site = Site::new();
    for (options, pml) in [
        ("--with-ft ulfm", "ob1"),
        ("--with-ft=mpi", "ob1"),
        ("--mca pml ob1", "ob1"),
        ("--with-ft no", "cm"),
        ("--mca pml cm --with-ft ulfm", "cm"),
    ] {
        let ran = site.run(&[], &format!("mpirun {options} script"));
        assert_eq!(ran.value("OMPI_MCA_pml"), pml, "{options}");
        assert!(ran.value("OMPI_MCA_btl").starts_with("^tcp"));
    }
}

#[test]
fn open_mpi_4_gets_pml_cm_for_an_unseen_program_only_on_request() {
    let site = Site::new();
    fs::rename(site.root.join("mpi/mpirun"), site.root.join("mpi/orterun")).unwrap();
    symlink("orterun", site.root.join("mpi/mpirun")).unwrap();
    for (command, pml) in [("mpirun script", "ob1"), ("srun script", "ob1"), ("mpirun --mca pml cm script", "cm")] {
        let ran = site.run(&[], command);
        assert_eq!(ran.value("OMPI_MCA_pml"), pml, "{command}");
        assert!(ran.value("OMPI_MCA_btl").starts_with("^tcp"));
        assert_eq!(ran.value("OMPI_MCA_btl").ends_with(",ofi"), pml == "cm");
    }
}

#[test]
fn a_conflict_in_the_environment_is_overridden_aloud() {
    let ran = Site::new().run(&[("FI_PROVIDER", "tcp"), ("MPIR_CVAR_CH4_OFI_ENABLE_INJECT", "1")], "mpiexec app");
    assert_eq!((ran.value("FI_PROVIDER"), ran.value("MPIR_CVAR_CH4_OFI_ENABLE_INJECT")), ("emx", "1"));
    assert_eq!(ran.stderr, "emx: using FI_PROVIDER=emx, not the environment's \"tcp\"\n");
}

#[test]
fn a_conflict_on_the_command_line_is_an_error() {
    let site = Site::new();
    for (command, name) in [
        ("mpirun --mca pml ucx app", "pml"),
        ("mpirun -gmca mtl ^ofi app", "mtl"),
        ("mpirun -x FI_PROVIDER=tcp app", "FI_PROVIDER"),
        ("mpiexec -genv MPIR_CVAR_CH4_NETMOD ucx app", "MPIR_CVAR_CH4_NETMOD"),
        ("mpiexec -env FI_PROVIDER=tcp app", "FI_PROVIDER"),
        ("mpiexec env FI_PROVIDER_PATH=/elsewhere app", "FI_PROVIDER_PATH"),
        ("srun --export=NONE app", "ALL"),
    ] {
        site.run(&[], command).assert_refused(&[name]);
    }
    assert_eq!(site.run(&[], "mpirun --mca pml cm app").status, 7);
    for (list, warns) in [("self,tcp", true), ("^tcp", true), ("self,sm", false), ("^openib,usnic,uct,tcp,sm", false)] {
        let ran = site.run(&[], &format!("mpirun --mca btl {list} app"));
        assert_eq!((ran.status, ran.stderr.contains("one-sided calls may bypass emx")), (7, warns), "{list}");
    }
}

#[test]
fn open_mpi_is_told_to_forward_in_the_way_already_in_use() {
    let site = Site::new();
    let (setting, list) = (("EMX_LINKS", "udp"), "OMPI_MCA_mca_base_env_list");
    let ran = site.run(&[setting, (list, "MINE")], "mpirun app");
    assert!(ran.value(list).starts_with("MINE;FI_PROVIDER;") && ran.value(list).ends_with(";EMX_LINKS"));

    let ran = site.run(&[setting], "mpirun --mca mca_base_env_list MINE app");
    assert!(ran.value("arguments").ends_with(";EMX_LINKS app") && ran.value(list).is_empty());

    let ran = site.run(&[setting], "mpirun -x MINE one : two");
    assert!(ran.value("arguments").contains("-x EMX_LINKS -x MINE one : -x FI_PROVIDER "));
    assert!(ran.value("arguments").ends_with("-x EMX_LINKS two") && ran.value(list).is_empty());

    let ran = site.run(&[setting], "mpirun -x EMX_LINKS=raw app");
    assert_eq!(ran.value("arguments").matches("EMX_LINKS").count(), 1);
}

#[test]
fn under_hydra_each_program_is_started_by_a_check_for_the_provider() {
    let site = Site::new();
    // Shows the arguments with the check cut down to a word.
    site.script("mpiexec.hydra", r#"echo "$*" | tr '\n' ' ' | sed 's|/bin/sh -c [^@]*@" [^ ]*\.so|CHECK|g'"#);
    let ran = site.run(&[], "mpiexec -l -genv A true --wdir=/ -f true true -n 1 : -env B=1 -n 2 false x : -n 1 absent");
    let checked = "-l -genv A true --wdir=/ -f true CHECK true -n 1 : -env B=1 -n 2 CHECK false x : -n 1 absent";
    assert_eq!(ran.stdout.trim(), checked);
}

#[test]
fn hydra_and_srun_forward_even_when_told_to_hold_back() {
    let site = Site::new();
    let ran = site.run(&[("EMX_LINKS", "udp")], "mpiexec -genvnone app");
    assert!(ran.value("arguments").starts_with("-genv FI_PROVIDER emx "));
    assert!(ran.value("arguments").ends_with("-genv EMX_LINKS udp -genvnone app"));
    assert_eq!(site.run(&[("SLURM_EXPORT_ENV", "NONE")], "srun app").value("SLURM_EXPORT_ENV"), "ALL");
}

#[test]
fn the_key_file_is_checked_here_and_named_by_its_full_path() {
    let site = Site::new();
    let (key, command) = (site.root.join("key"), "mpirun -n 2 ./app");
    emx_core::key_file::create(&key).unwrap();
    let here = std::env::current_dir().unwrap();
    let relative = format!("{}{}", "../".repeat(here.components().count()), key.strip_prefix("/").unwrap().display());
    let ran = site.run(&[("EMX_KEY_FILE", &relative)], command);
    assert_eq!(ran.value("EMX_KEY_FILE"), here.join(&relative).to_str().unwrap());
    assert!(ran.value("OMPI_MCA_mca_base_env_list").contains("EMX_KEY_FILE") || ran.stdout.contains("-x EMX_KEY_FILE"));

    fs::set_permissions(&key, fs::Permissions::from_mode(0o644)).unwrap();
    site.run(&[("EMX_KEY_FILE", &relative)], command).assert_refused(&["EMX_KEY_FILE", "chmod 600"]);
    // The ranks' hosts may have a file that this one lacks.
    assert_eq!(site.run(&[("EMX_KEY_FILE", "/elsewhere/key")], command).value("EMX_KEY_FILE"), "/elsewhere/key");
}
