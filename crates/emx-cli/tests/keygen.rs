//! `emx keygen`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

fn keygen(file: &Path) -> Result<(), String> {
    let output = Command::new(env!("CARGO_BIN_EXE_emx")).arg("keygen").arg(file).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(!said.contains("emx-key:"), "{said}");
    if output.status.success() { Ok(()) } else { Err(said) }
}

#[test]
fn a_key_is_new_private_and_never_overwrites() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("keygen-{}", std::process::id()));
    let [first, second, link] = ["first", "second", "link"].map(|name| folder.join(name));
    assert!(keygen(&first).unwrap_err().contains("cannot write"));
    fs::create_dir_all(&folder).unwrap();
    assert_eq!((keygen(&first), keygen(&second)), (Ok(()), Ok(())));
    let key = fs::read(&first).unwrap();
    assert_ne!(key, fs::read(&second).unwrap());
    assert_eq!(fs::metadata(&first).unwrap().permissions().mode() & 0o777, 0o600);
    emx::Endpoint::builder().interfaces("lo").key_file(&first).open().unwrap();

    symlink("nowhere", &link).unwrap();
    assert!([&first, &link].iter().all(|file| keygen(file).unwrap_err().contains("exists")));
    assert_eq!(fs::read(&first).unwrap(), key);
    fs::remove_dir_all(folder).unwrap();
}
