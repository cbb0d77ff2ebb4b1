//! How much memory the process may use.

use std::fs;
use std::path::Path;

/// The least of the machine's memory and the limits of the process's control groups, of either version, in bytes.
pub fn available() -> Option<usize> {
    available_under(Path::new("/"))
}

/// A processor's budget in bytes, given its `--memory-mib`.
pub fn budget(mib: Option<usize>) -> usize {
    mib.map_or_else(|| available().map_or(1 << 30, |bytes| bytes / 2), |mib| mib.saturating_mul(1 << 20))
}

fn available_under(root: &Path) -> Option<usize> {
    let memory = fs::read_to_string(root.join("proc/meminfo")).ok()?;
    let kib: usize = memory.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse().ok()?;
    let groups = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let mut least = kib << 10;
    for line in groups.lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        let limit = |group| fs::read_to_string(root.join(mount).join(group).join(file)).ok()?.trim().parse().ok();
        least = Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit).fold(least, usize::min);
    }
    Some(least)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available_with(groups: &str, limits: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/meminfo", "MemTotal:  4 kB\n"), ("proc/self/cgroup", groups)].iter().chain(limits) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        available_under(root.path())
    }

    #[test]
    fn the_tightest_limit_counts_in_either_version_of_control_groups() {
        assert_eq!(available_with("0::/\n", &[("sys/fs/cgroup/memory.max", "max\n")]), Some(4096));
        assert_eq!(available_with("0::/\n", &[("sys/fs/cgroup/memory.max", "1000\n")]), Some(1000));
        let nested = [("sys/fs/cgroup/a/memory.max", "500\n"), ("sys/fs/cgroup/a/b/memory.max", "max\n")];
        assert_eq!(available_with("0::/a/b\n", &nested), Some(500));
        // A container of version 1 is told its path on the host, and has that group mounted as the root.
        let mounted = [("sys/fs/cgroup/memory/memory.limit_in_bytes", "2000\n")];
        assert_eq!(available_with("4:memory:/docker/abc\n0::/\n", &mounted), Some(2000));
    }
}
