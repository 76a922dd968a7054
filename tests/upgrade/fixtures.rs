//! Checkpoints that earlier builds wrote, of a job with every stateful operator. Each must go on as if this build had
//! written it.
//!
//! A folder of `fixtures/` has the job's script, and the storage of a run that was edited once, so that it holds RocksDB
//! files, journals, and values of two eras. `FIXTURE=NAME` makes the test write that folder first, from `fixtures/job.sql`.
//! Once a release has written a folder, it is never written again.

use std::fs;
use std::path::Path;

use super::rig::{net_changes, resume};
use crate::support::{copy_folder, files_under, repository};

/// Runs the job's first version, which lacks the lines that end in `-- added`, and then the whole script.
fn run_until_checkpoint(folder: &Path, script: &str, storage: &str) {
    fs::write(folder.join("names.csv"), "0,none\n1,one\n2,two\n").unwrap();
    let first: String = script.split_inclusive('\n').filter(|line| !line.trim_end().ends_with("-- added")).collect();
    resume(folder, &first, storage, 1, Some(30), &[]).succeeded();
    resume(folder, script, storage, 1, Some(7), &[]).succeeded();
}

#[test]
fn every_committed_checkpoint_restores() {
    let fixtures = repository().join("tests/upgrade/fixtures");
    if let Ok(name) = std::env::var("FIXTURE") {
        let (folder, target) = (tempfile::tempdir().unwrap(), fixtures.join(name));
        fs::copy(fixtures.join("job.sql"), folder.path().join("job.sql")).unwrap();
        run_until_checkpoint(folder.path(), &fs::read_to_string(fixtures.join("job.sql")).unwrap(), "storage");
        let records = files_under(&folder.path().join("storage/script/1/history"));
        records[..records.len() - 1].iter().for_each(|earlier| fs::remove_file(earlier).unwrap());
        drop(fs::remove_dir_all(&target));
        copy_folder(folder.path(), &target);
    }
    let folders: Vec<_> =
        fs::read_dir(&fixtures).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    for fixture in folders {
        let (folder, script) = (tempfile::tempdir().unwrap(), fs::read_to_string(fixture.join("job.sql")).unwrap());
        copy_folder(&fixture, folder.path());
        run_until_checkpoint(folder.path(), &script, "now");
        let [restored, expected] =
            ["storage", "now"].map(|storage| resume(folder.path(), &script, storage, 3, None, &[]).succeeded());
        assert!(!restored.stderr.contains("starts empty"), "{}: {}", fixture.display(), restored.stderr);
        let (restored, expected) = (net_changes(&restored), net_changes(&expected));
        assert_eq!(restored, expected, "{}", fixture.display());
        for label in script.split("SELECT 'is ").skip(1).filter_map(|rest| rest.split('\'').next()) {
            assert!(restored.keys().any(|row| row.contains(&format!("is {label},"))), "{label} gave no row");
        }
    }
}
