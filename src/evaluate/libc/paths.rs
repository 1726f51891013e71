//! The calls that look at files or change them by name, other than through a stream.

use super::Model;
use super::access::{ENOENT, field};
use super::host::Host;
use crate::evaluate::execution::{FileFacts, Halt, Modelled};

pub fn model(name: &str) -> Option<Model> {
    Some(match name {
        "access" => test_access,
        "stat" => describe,
        "chdir" => change_working_folder,
        "fchdir" => |host| {
            host.change_folder(None);
            Err(depends_on_file_system())
        },
        "remove" | "unlink" | "truncate" | "creat" => |host| change_files(host, &[0]),
        "mkdir" => make_folder,
        "rmdir" | "mkfifo" | "mknod" | "chmod" | "chown" => |host| change_folders(host, &[0]),
        "rename" | "link" => |host| change_folders(host, &[0, 1]),
        "symlink" => make_link,
        "open" => open_descriptor,
        "system" => run_command,
        "popen" | "openat" | "chroot" | "renameat" | "renameat2" | "unlinkat" | "linkat" | "symlinkat" | "mkdirat"
        | "fchmodat" | "fchmod" | "fchown" | "posix_spawn" | "posix_spawnp" => change_any_file,
        _ => return None,
    })
}

/// That covers the file which is the standard input.
fn change_any_file(host: &mut dyn Host) -> Modelled<()> {
    host.file_changes(b"", false);
    Err(Halt::unmodelled("may change any file, or what a path names"))
}

/// The folders that a shell command makes, if it is `mkdir` with plain words and nothing else.
fn folders_made_by(command: &[u8]) -> Option<Vec<&[u8]>> {
    let mut words = command.split(|&byte| byte == b' ').filter(|word| !word.is_empty() && word != b"-p");
    let is_plain =
        |word: &&[u8]| word[0] != b'-' && word.iter().all(|it| it.is_ascii_alphanumeric() || b"_-./".contains(it));
    (words.next()? == b"mkdir" && words.clone().all(|word| is_plain(&word))).then(|| words.collect())
}

fn run_command(host: &mut dyn Host) -> Modelled<()> {
    let command = match host.string(0) {
        Err(differs @ Halt::Differs(_)) => return Err(differs),
        command => command.unwrap_or_default(),
    };
    let Some(folders) = folders_made_by(&command) else { return change_any_file(host) };
    for folder in folders {
        let ends = (1..=folder.len()).filter(|&end| folder.get(end).is_none_or(|&byte| byte == b'/'));
        for name in ends.map(|end| &folder[..end]) {
            host.folder_appears(name);
        }
    }
    host.folders_change();
    Err(depends_on_file_system())
}

fn depends_on_file_system() -> Halt {
    Halt::unmodelled("depends on the file system")
}

/// The resolved path that an argument gives.
pub fn path_at(host: &mut dyn Host, position: usize) -> Modelled<Vec<u8>> {
    let name = host.string(position)?;
    host.resolve(&name)
}

/// Notes a change to the file that an argument names, and gives the name.
pub fn note_change(host: &mut dyn Host, position: usize) -> Modelled<Vec<u8>> {
    let mut name = Vec::new();
    let end = host.pointer(position).and_then(|start| {
        while let byte @ 1.. = host.byte(start, name.len() as u64)? {
            name.push(byte);
        }
        Ok(())
    });
    if !matches!(end, Err(Halt::Differs(_))) {
        host.file_changes(&name, end.is_ok());
    }
    end.map(|()| name)
}

fn change_files(host: &mut dyn Host, positions: &[usize]) -> Modelled<()> {
    let mut halt = depends_on_file_system();
    for &position in positions {
        match note_change(host, position) {
            Err(differs @ Halt::Differs(_)) => return Err(differs),
            Err(unknown) => halt = unknown,
            Ok(_) => {}
        }
    }
    Err(halt)
}

fn change_folders(host: &mut dyn Host, positions: &[usize]) -> Modelled<()> {
    host.folders_change();
    change_files(host, positions)
}

/// A link's target is looked up in the link's own folder, which need not be the working one.
fn make_link(host: &mut dyn Host) -> Modelled<()> {
    match host.string(1) {
        Err(differs @ Halt::Differs(_)) => Err(differs),
        Ok(name) if !name.contains(&b'/') => change_folders(host, &[0, 1]),
        _ => change_any_file(host),
    }
}

fn make_folder(host: &mut dyn Host) -> Modelled<()> {
    let Ok(name) = host.string(0) else { return change_folders(host, &[0]) };
    host.folders_change();
    host.folder_appears(&name);
    Err(depends_on_file_system())
}

fn open_descriptor(host: &mut dyn Host) -> Modelled<()> {
    match host.integer(1) {
        Err(differs @ Halt::Differs(_)) => Err(differs),
        Ok(flags) if flags == i64::from(libc::O_RDONLY) => Err(Halt::unmodelled("opens a file without `fopen`")),
        _ => change_files(host, &[0]),
    }
}

fn change_working_folder(host: &mut dyn Host) -> Modelled<()> {
    match path_at(host, 0) {
        Err(differs @ Halt::Differs(_)) => Err(differs),
        path if host.change_folder(path.as_deref().ok()) => host.return_integer(0),
        path => path.and(Err(depends_on_file_system())),
    }
}

/// Of the file that argument 0 names. If there is none, the call has failed.
fn facts_or_fail(host: &mut dyn Host) -> Modelled<Option<FileFacts>> {
    let path = path_at(host, 0)?;
    let facts = host.file_facts(&path)?;
    if facts.is_none() {
        host.set_errno(ENOENT);
        host.return_integer(-1)?;
    }
    Ok(facts)
}

fn test_access(host: &mut dyn Host) -> Modelled<()> {
    let wanted = host.integer(1)?;
    match facts_or_fail(host)? {
        None if (0..8).contains(&wanted) => Ok(()),
        Some(_) if wanted == i64::from(libc::F_OK) => host.return_integer(0),
        Some(FileFacts { bytes: Some(_), .. }) if wanted == i64::from(libc::R_OK) => {
            path_at(host, 0).and_then(|path| host.file(&path))?;
            host.return_integer(0)
        }
        _ => Err(depends_on_file_system()),
    }
}

/// Only the mode and the size of a plain file are known.
fn describe(host: &mut dyn Host) -> Modelled<()> {
    type Status = libc::stat;
    let status = host.pointer(1)?;
    let Some(facts) = facts_or_fail(host)? else { return Ok(()) };
    host.write_unknown(status, size_of::<Status>() as u64, &depends_on_file_system());
    host.write_integer(field!(status, Status.st_mode), facts.mode.into(), 4);
    facts.bytes.into_iter().for_each(|bytes| host.write_integer(field!(status, Status.st_size), bytes as i64, 8));
    host.return_integer(0)
}
