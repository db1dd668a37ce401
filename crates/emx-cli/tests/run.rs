//! `emx run`, with stand-ins for the launchers that print what they were given.
//! crates/emx-mpi-tests has it start real jobs.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A prefix with emx in it, and stand-ins for MPIs in folders of their own.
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
    /// The launcher's arguments, with the line of shell that starts a rank cut down to a word.
    fn arguments(&self) -> String {
        let cut = |part: &str| format!("START{}", part.split_once("libemx-fi.so - ").unwrap().1);
        let mut parts = self.value("arguments").trim_end().split("/bin/bash -pc");
        parts.next().unwrap().to_owned() + &parts.map(cut).collect::<String>()
    }

    fn value(&self, name: &str) -> &str {
        self.stdout.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
    }

    #[track_caller]
    fn assert_ran_and_told(&self, words: &[&str]) {
        assert!(self.status == 7 && words.iter().all(|word| self.stderr.contains(word)), "{}", self.stderr);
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
        for folder in ["bin", "lib/libfabric", "lib/emx-openmpi", "mpich/bin", "mpich/lib", "ompi/bin", "ompi/lib"] {
            fs::create_dir_all(site.root.join(folder)).unwrap();
        }
        let (from, to) = (env!("CARGO_BIN_EXE_emx"), site.root.join("bin/emx"));
        fs::hard_link(from, &to).or_else(|_| fs::copy(from, &to).map(drop)).unwrap();
        for file in ["libfabric/libemx-fi.so", "emx-openmpi/mca_btl_emx.so", "emx-openmpi/mca_hook_emx.so"] {
            fs::write(site.root.join("lib").join(file), "emx").unwrap();
        }
        for launcher in ["mpich/bin/mpiexec.hydra", "ompi/bin/orterun", "bin/srun", "bin/sbatch", "app"] {
            site.script(launcher, "echo \"arguments=$*\" | tr '\\n' ' '; echo; env; exit 7");
        }
        symlink("mpiexec.hydra", site.root.join("mpich/bin/mpiexec")).unwrap();
        symlink("orterun", site.root.join("ompi/bin/mpirun")).unwrap();
        site.library("mpich/lib/libmpi.so.12", "int fi_version;", &[]);
        site.library("ompi/lib/libopen-pal.so.40", "int dlopen;", &[]);
        site.library("ompi/lib/libmpi.so.40", "", &["ompi/lib/libopen-pal.so.40"]);
        site
    }

    fn path(&self, file: &str) -> String {
        self.root.join(file).display().to_string()
    }

    fn script(&self, name: &str, body: &str) {
        let path = self.root.join(name);
        fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// `emx run` only reads it, so it also serves as a program.
    fn library(&self, name: &str, source: &str, needs: &[&str]) {
        fs::write(self.root.join("source.c"), source).unwrap();
        let mut cc = Command::new("cc");
        cc.current_dir(&self.root).args(["-shared", "-nostdlib", "-w", "-Wl,--no-as-needed", "source.c", "-o", name]);
        cc.arg(format!("-Wl,-soname,{}", name.rsplit('/').next().unwrap())).args(needs);
        cc.args(needs.iter().map(|need| format!("-Wl,-rpath,{}", self.path(need.rsplit_once('/').unwrap().0))));
        assert!(cc.status().unwrap().success());
    }

    fn emx(&self, environment: &[(&str, &str)], command: &str) -> Command {
        let path = format!("{0}/bin:{0}/mpich/bin:{0}/ompi/bin:/usr/bin:/bin", self.root.display());
        let mut emx = Command::new(self.root.join("bin/emx"));
        emx.env_clear().env("PATH", path).env("HOME", &self.root).envs(environment.iter().copied());
        emx.current_dir(&self.root).args(command.split(' '));
        emx
    }

    fn run(&self, environment: &[(&str, &str)], command: &str) -> Ran {
        Self::ran(&mut self.emx(environment, &format!("run {command}")))
    }

    fn ran(emx: &mut Command) -> Ran {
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

const COMPONENT_PATH: &str = "OMPI_MCA_opal_mca_base_component_path";
const KEY: (&str, &str) = ("EMX_KEY_FILE", "/elsewhere/key");

#[test]
fn the_job_gets_the_variables_and_keeps_its_arguments_and_status() {
    let site = Site::new();
    let ran = site.run(&[], "mpiexec -n 4 ./app --help");
    assert_eq!((ran.status, &*ran.arguments(), &*ran.stderr), (7, "-n 4 START ./app --help", ""));
    assert_eq!(ran.value("FI_PROVIDER_PATH"), site.path("lib/libfabric"));
    assert_eq!(ran.value("MPIR_CVAR_CH4_NETMOD"), "ofi");

    let ran = site.run(&[("EMX_LINKS", "udp")], "mpirun -x MINE -n 4 ./app --help");
    assert_eq!((ran.status, &*ran.arguments(), &*ran.stderr), (7, "-x MINE -n 4 ./app --help", ""));
    let path = format!("SYSTEM_DEFAULT:{}:USER_DEFAULT", site.path("lib/emx-openmpi"));
    assert_eq!(ran.value(COMPONENT_PATH), path);
    // With a list of variables, Open MPI 4 would refuse the `-x`.
    assert_eq!((ran.value("OMPI_MCA_emx_LINKS"), ran.value("OMPI_MCA_mca_base_env_list")), ("udp", ""));
}

#[test]
fn the_users_own_plug_ins_stay_wherever_they_are_named() {
    let site = Site::new();
    let both = format!("{}:/mine", site.path("lib/emx-openmpi"));
    for name in [COMPONENT_PATH, "OMPI_MCA_mca_base_component_path", "OMPI_MCA_mca_component_path"] {
        assert_eq!(site.run(&[(name, "/mine")], "mpirun app").value(COMPONENT_PATH), both, "{name}");
    }
    assert_eq!(site.run(&[], "mpirun --mca mca_base_component_path /mine app").value(COMPONENT_PATH), both);
    fs::create_dir(site.root.join(".openmpi")).unwrap();
    fs::write(site.root.join(".openmpi/mca-params.conf"), " mca_base_component_path = \"/mine\" # ours\r\n").unwrap();
    assert_eq!(site.run(&[], "mpirun app").value(COMPONENT_PATH), both);
}

#[test]
fn other_users_of_libfabric_keep_their_providers() {
    let site = Site::new();
    let ran = site.run(&[("FI_PROVIDER", "verbs"), ("FI_PROVIDER_PATH", "@/mine")], "mpirun app");
    assert_eq!((ran.value("FI_PROVIDER"), &*ran.stderr), ("verbs,emx", ""));
    assert_eq!(ran.value("FI_PROVIDER_PATH"), format!("@{}:/mine", site.path("lib/libfabric")));
    assert_eq!(site.run(&[], "mpirun app").value("FI_PROVIDER"), "");
    let ran = site.run(&[], "mpiexec app");
    assert_eq!((ran.value("FI_PROVIDER"), ran.value("FI_EMX_EARLY_SENDS")), ("^sockets,psm3,ucx", ""));
    assert_eq!(site.run(&[KEY], "mpiexec app").value("FI_PROVIDER"), "emx");
}

#[test]
fn without_the_provider_the_job_runs_unchanged_unless_it_has_a_key() {
    let site = Site::new();
    fs::write(site.root.join("bin/libemx_fi.so"), "").unwrap();
    assert_eq!(site.run(&[], "mpiexec app").value("FI_PROVIDER_PATH"), site.path("bin"));
    fs::remove_file(site.root.join("bin/libemx_fi.so")).unwrap();
    fs::remove_dir_all(site.root.join("lib")).unwrap();
    let ran = site.run(&[], "mpiexec app");
    ran.assert_ran_and_told(&["runs without emx", "lib/libfabric", "install-provider PREFIX="]);
    assert_eq!((&*ran.arguments(), ran.value("FI_PROVIDER")), ("app", ""));
    site.run(&[KEY], "mpiexec app").assert_refused(&["EMX_KEY_FILE is set", "install-provider"]);
    site.run(&[], "mpiexec -genv EMX_KEY_FILE /key app").assert_refused(&["EMX_KEY_FILE is set"]);
}

#[test]
fn a_bad_setting_or_a_missing_launcher_is_an_error() {
    let site = Site::new();
    site.run(&[("EMX_LINKS", "pigeon")], "mpiexec app").assert_refused(&["EMX_LINKS", "pigeon", "udp"]);
    site.run(&[("EMX_KEYFILE", "/key")], "mpiexec app").assert_refused(&["EMX_KEYFILE", "EMX_KEY_FILE"]);
    site.run(&[], "no-such-launcher app").assert_refused(&["no-such-launcher"]);
}

#[test]
fn an_mpich_that_cannot_load_emx_is_swapped_for_one_that_has_all_its_calls() {
    let site = Site::new();
    fs::create_dir_all(site.root.join("old")).unwrap();
    site.library("old/libmpich.so.12", r#"char MPII_Version_device[] = "ch3:nemesis"; int MPI_Init;"#, &[]);
    site.library("program", "extern int MPI_Init; int *call = &MPI_Init;", &["old/libmpich.so.12"]);
    let ran = site.run(&[], "mpiexec -n 2 ./program");
    ran.assert_ran_and_told(&["runs without emx", "ch3:nemesis", "pip install"]);
    assert_eq!(ran.arguments(), "-n 2 ./program");
    site.run(&[KEY], "mpiexec -n 2 ./program").assert_refused(&["ch3:nemesis"]);

    site.library("mpich/lib/libmpi.so.12", "int fi_version, MPI_Init;", &[]);
    let ran = site.run(&[], "mpiexec -n 2 ./program");
    ran.assert_ran_and_told(&["ch3:nemesis", "in its place"]);
    assert_eq!(ran.arguments(), format!("-n 2 START{} ./program", site.path("mpich/lib/libmpi.so.12")));
}

#[test]
fn an_open_mpi_without_plug_ins_gets_the_provider_if_it_has_libfabric() {
    let site = Site::new();
    site.library("ompi/lib/libopen-pal.so.40", "", &[]);
    site.run(&[], "mpirun app").assert_ran_and_told(&["runs without emx", "--disable-dlopen"]);
    site.library("ompi/lib/libfabric.so.1", "", &[]);
    site.library("ompi/lib/libopen-pal.so.40", "", &["ompi/lib/libfabric.so.1"]);
    let ran = site.run(&[], "mpirun --mca btl ^ofi,uct --mca pml ucx app");
    assert_eq!(ran.arguments(), "--mca btl ^uct --mca pml ob1 app");
    assert_eq!(ran.value("OMPI_MCA_opal_common_ofi_provider_include"), "emx");
}

#[test]
fn a_script_is_read_for_its_mpi_and_for_what_would_undo_emx() {
    let site = Site::new();
    site.script("job.sh", "cd .; if true; then nice mpirun -x HOME \\\n -n 2 ./app; fi");
    let ran = site.run(&[], "./job.sh");
    assert_eq!((&*ran.stderr, ran.value("OMPI_MCA_pml")), ("", "ob1"));
    for (body, told) in [
        ("module load mpi 2>/dev/null; mpirun ./app", "cannot tell which MPI"),
        ("export FI_PROVIDER=tcp; mpiexec ./app", "sets FI_PROVIDER"),
        ("mpiexec -genvnone ./app", "-genvnone"),
        ("srun --export=NONE ./app", "--export=NONE"),
    ] {
        site.script("job.sh", body);
        site.run(&[], "sh job.sh").assert_ran_and_told(&[told, "inside the script"]);
        site.run(&[KEY], "./job.sh").assert_refused(&[told]);
    }
}

#[test]
fn a_conflict_is_overridden_aloud() {
    let site = Site::new();
    let ran = site.run(&[("MPIR_CVAR_CH4_NETMOD", "ucx")], "mpiexec app");
    assert_eq!(ran.stderr, "emx: using MPIR_CVAR_CH4_NETMOD=ofi, not the environment's \"ucx\"\n");
    for (command, arguments) in [
        ("mpiexec -genv MPIR_CVAR_CH4_NETMOD ucx app", "-genv MPIR_CVAR_CH4_NETMOD ofi START ./app"),
        ("mpiexec -env FI_PROVIDER=sockets app", "-env FI_PROVIDER=emx START ./app"),
        ("mpiexec env FI_PROVIDER=tcp app", "START env FI_PROVIDER=tcp,emx app"),
    ] {
        let ran = site.run(&[], command);
        ran.assert_ran_and_told(&["not the command's"]);
        assert_eq!(ran.arguments(), arguments);
    }
}

#[test]
fn only_what_is_surely_a_program_is_started_by_the_check() {
    let site = Site::new();
    for (command, arguments) in [
        ("mpiexec -l -genv A true --wdir=/ -f true true", "-l -genv A true --wdir=/ -f true START true"),
        (
            "mpiexec true : -env B=1 -n 2 false x : -n 1 absent",
            "START true : -env B=1 -n 2 START false x : -n 1 absent",
        ),
        ("mpiexec -nolocal ./app ./app", "-nolocal START ./app ./app"),
        ("mpiexec -unheard-of ./app ./app", "-unheard-of ./app ./app"),
        ("srun -n2 ./app --export=csv", "--job-name app -n2 START ./app --export=csv"),
    ] {
        assert_eq!(site.run(&[], command).arguments(), arguments);
    }
}

#[test]
fn hydra_and_slurm_forward_our_variables_even_when_told_to_hold_back() {
    let site = Site::new();
    let setting = ("EMX_LINKS", "udp");
    fs::write(site.root.join("parts"), "-genvnone # nothing\n-n 2 ./app\n").unwrap();
    for command in ["mpiexec -genvnone app", "mpiexec -configfile parts"] {
        let arguments = site.run(&[setting], command).arguments();
        assert!(arguments.starts_with("-genv FI_PROVIDER_PATH ") && arguments.contains("-genv EMX_LINKS udp -"));
    }
    let has_ours =
        |list: &str| list.contains("FI_PROVIDER_PATH,") && list.contains(",EMX_LINKS") && !list.contains("NONE");
    assert!(has_ours(site.run(&[setting, ("SLURM_EXPORT_ENV", "NONE")], "./app").value("SLURM_EXPORT_ENV")));
    assert!(has_ours(&site.run(&[setting], "srun --export=NONE app").arguments()));
    site.script("job.sh", "#SBATCH --export=MINE\nsrun ./app");
    let arguments = site.run(&[setting], "sbatch job.sh").arguments();
    assert!(arguments.starts_with("--export=MINE,") && has_ours(&arguments));
}

#[test]
fn the_key_file_is_checked_here_and_named_by_its_full_path() {
    let site = Site::new();
    let (key, command) = (site.root.join("key"), "mpirun -n 2 ./app");
    emx_core::key_file::create(&key).unwrap();
    let ran = site.run(&[("EMX_KEY_FILE", "key")], command);
    assert_eq!([ran.value("EMX_KEY_FILE"), ran.value("OMPI_MCA_emx_KEY_FILE")], [&site.path("key"); 2]);
    assert!(ran.value("OMPI_MCA_btl").starts_with("^tcp"));

    fs::set_permissions(&key, fs::Permissions::from_mode(0o644)).unwrap();
    site.run(&[("EMX_KEY_FILE", "key")], command).assert_refused(&["EMX_KEY_FILE", "chmod 600"]);
    // The ranks' hosts may have a file that this one lacks.
    assert_eq!(site.run(&[KEY], command).value("EMX_KEY_FILE"), KEY.1);
}

const RECORD: &str = r#"emx: report 1 1/1 {"id":1,"host":"node1","rank":0}"#;

#[test]
fn a_report_leaves_the_job_its_output_and_status() {
    let site = Site::new();
    site.script("mpich/bin/mpiexec.hydra", &format!("echo $EMX_STATS; echo 'own\n{RECORD}' | tee log >&2; exit 7"));
    let ran = site.run(&[], "--report mpiexec ./app");
    assert!(
        ran.stderr.starts_with("own\n\nemx report: 1 rank on 1 host") && ran.stdout == "report\n",
        "{}",
        ran.stderr
    );
    assert!(ran.status == 7 && site.root.join("emx-report.html").exists());
    assert!(Site::ran(&mut site.emx(&[], "report --json log")).stdout.contains(r#""host":"node1""#));

    site.run(&[], "--html /no/such/page mpiexec ./app").assert_refused(&["cannot write /no/such/page"]);
    site.run(&[], "--report mpirun ./app").assert_ran_and_told(&["there is no report"]);
    site.run(&[], "--report sbatch --wrap mpirun").assert_ran_and_told(&["`emx report FILE`"]);
    Site::ran(&mut site.emx(&[], "report app")).assert_refused(&["no rank's record"]);
}

#[test]
fn a_signal_reaches_a_job_that_is_reported_on() {
    let site = Site::new();
    site.script("mpich/bin/mpiexec.hydra", "echo started; exec sleep 60");
    let mut emx = site.emx(&[], "run --report mpiexec ./app").stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(emx.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_child(&emx), rustix::process::Signal::TERM).unwrap();
    assert_eq!(emx.wait().unwrap().code(), Some(128 + 15));
}

#[test]
fn a_comparison_takes_turns_and_gives_each_run_its_input() {
    let site = Site::new();
    site.script("mpich/bin/mpiexec.hydra", "read -r word; echo $I_MPI_OFI_PROVIDER $word | tee -a runs");
    fs::write(site.root.join("input"), "in\n").unwrap();
    let input = fs::File::open(site.root.join("input")).unwrap();
    let ran = Site::ran(site.emx(&[], "compare --runs 2 mpiexec ./app").stdin(input));
    assert_eq!(fs::read_to_string(site.root.join("runs")).unwrap(), "emx in\ntcp in\ntcp in\nemx in\n");
    assert!(ran.stderr.starts_with("emx: this runs the job 4 times") && ran.stderr.contains("4/4 over emx"));
    assert!(
        ran.stdout.contains("speedup") && ran.stdout.contains("No rank reported") && !ran.stdout.contains("tcp in")
    );
}

#[test]
fn a_comparison_that_would_mean_nothing_or_leak_is_refused() {
    let site = Site::new();
    let compare = |environment, job| Site::ran(&mut site.emx(environment, &format!("compare {job}")));
    compare(&[], "mpiexec ./app").assert_refused(&["failed over emx, with exit status: 7", "FI_PROVIDER_PATH="]);
    compare(&[KEY], "mpiexec ./app").assert_refused(&["would not be encrypted"]);
    compare(&[], "sbatch job.sh").assert_refused(&["inside the script"]);
}
