//! Whatever happens to the files, a store holds the state of its position, or nothing.

use super::*;

const SAVES: i64 = 9;

type Files = BTreeMap<PathBuf, Vec<u8>>;

/// Without the zeros that a journal ends in.
pub(super) fn files(folder: &Path) -> Files {
    let mut all = Files::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            all.extend(files(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)));
        } else if is_journal(&name) {
            let mut bytes = Vec::new();
            io::Read::read_to_end(&mut io::Read::take(File::open(entry.path()).unwrap(), 1 << 16), &mut bytes).unwrap();
            bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
            all.insert(name, bytes);
        } else {
            all.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    all
}

fn is_journal(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "jnl")
}

/// Save N adds key N. With `has_tables` the first ones have been flushed, and two have gone past the journal.
fn sound_files(has_tables: bool) -> Files {
    let folder = tempfile::tempdir().unwrap();
    {
        let state = LocalState::open(folder.path(), 1 << 20).unwrap();
        let store = serving(&state, "shard");
        for save in 0..SAVES {
            store.apply(&put(&[save as u8], b"value"), at(save), usize::MAX).unwrap();
            if has_tables && [4, 6].contains(&save) {
                store.apply(&large(), at(save), usize::MAX).unwrap();
            }
            store.save().unwrap();
            if has_tables && [1, 3].contains(&save) {
                state.disk().keyspace("shard").unwrap().rotate_memtable_and_wait().unwrap();
            }
        }
    }
    files(folder.path())
}

/// Gives how many saves a node that starts on these files keeps.
#[track_caller]
fn saves_kept(files: &Files, damage: &str) -> i64 {
    let folder = tempfile::tempdir().unwrap();
    for (path, bytes) in files.iter().map(|(path, bytes)| (folder.path().join(path), bytes)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    let state = LocalState::open(folder.path(), 1 << 20).expect(damage);
    let read = || {
        let store = state.store("shard")?;
        store.begin_restore(SystemTime::now())?;
        anyhow::Ok((store.offset(), store.scan(keyspace(0).prefix(), &[], 99)?))
    };
    let (saves, entries) = read().unwrap_or_else(|_| {
        assert!(state.check().is_err(), "{damage}");
        state.renew().unwrap();
        read().expect(damage)
    });
    let expected = (0..saves).map(|save| (keyspace(0).store_key(&[save as u8]), b"value".to_vec()));
    assert_eq!(entries, expected.collect::<Vec<_>>(), "{damage}");
    saves
}

#[test]
fn a_file_that_is_lost_cut_or_altered_costs_only_a_restore() {
    // `FLIPS=10000` tries every byte.
    let flips = std::env::var("FLIPS").map_or(2, |flips| flips.parse().unwrap());
    let sound = sound_files(true);
    assert_eq!(saves_kept(&sound, "none"), SAVES);
    for (path, bytes) in sound.iter().filter(|(_, bytes)| !bytes.is_empty()) {
        let mut files = sound.clone();
        files.remove(path);
        saves_kept(&files, &format!("{path:?} is lost"));
        files.insert(path.clone(), bytes[..bytes.len() / 2].to_vec());
        saves_kept(&files, &format!("{path:?} is cut"));
        for place in (0..bytes.len()).step_by(bytes.len().div_ceil(flips)) {
            files.insert(path.clone(), bytes.clone());
            files.get_mut(path).unwrap()[place] ^= 2;
            saves_kept(&files, &format!("byte {place} of {path:?} is altered"));
        }
    }
}

#[test]
fn saves_that_are_missing_before_later_ones_are_noticed() {
    let sound = sound_files(false);
    let (path, journal) = sound.iter().find(|(path, _)| is_journal(path)).unwrap();
    let trailer = &journal[journal.len() - 4..];
    let ends = journal.windows(4).enumerate().filter(|(_, bytes)| *bytes == trailer).map(|(place, _)| place + 4);
    let bounds: Vec<_> = std::iter::once(0).chain(ends).collect();
    assert_eq!(bounds.len() as i64, SAVES + 1);
    for (lost, kept) in [(0, 0), (4, 0), (8, 8)] {
        let mut files = sound.clone();
        files.get_mut(path).unwrap().drain(bounds[lost]..bounds[lost + 1]);
        assert_eq!(saves_kept(&files, &format!("save {lost} is lost")), kept);
    }
}

#[test]
fn state_that_ended_the_last_start_or_is_of_an_unknown_format_is_discarded() {
    let sound = sound_files(false);
    for path in ["state/opening", "format"] {
        let mut files = sound.clone();
        files.insert(path.into(), Vec::new());
        assert_eq!(saves_kept(&files, path), 0);
    }
}

#[test]
fn a_flush_that_fails_holds_no_shard_for_ever() {
    let folder = tempfile::tempdir().unwrap();
    let state = LocalState::open(folder.path(), 1 << 20).unwrap();
    let store = serving(&state, "shard");
    fs::remove_dir_all(state.disk().path.join("keyspaces")).unwrap();
    assert!((0..10).any(|save| store.apply(&put(b"k", b"v"), at(save), 0).is_err()));
    assert!(state.check().is_err() && store.save_if_due().is_err());
    state.renew().unwrap();
    serving(&state, "shard").apply(&put(b"k", b"v"), at(0), 0).unwrap();
    assert_eq!(fs::read_dir(folder.path().join("state")).unwrap().count(), 1);
}
