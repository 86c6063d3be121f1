//! The memory budget of a process that is given none.

use std::fs;
use std::path::Path;

const ASSUMED_MEMORY: u64 = 8 << 30;
/// A small machine gets more than half of its memory, up to this much.
const USUAL_BUDGET: u64 = 1 << 30;
/// The smallest budget that has room for a task of the default size.
const LEAST_BUDGET: u64 = 512 << 20;

/// Returns the default of `--memory`.
pub(crate) fn default_budget() -> u64 {
    budget_for(available(Path::new("/")).unwrap_or(ASSUMED_MEMORY))
}

fn budget_for(memory: u64) -> u64 {
    let of_small_machine = (memory / 4 * 3).clamp(LEAST_BUDGET, USUAL_BUDGET);
    (memory / 2).max(of_small_machine)
}

/// Returns the machine's memory, or the least limit of the process's cgroup and of those above it.
/// Only Linux tells either.
fn available(root: &Path) -> Option<u64> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).ok();
    let kilobytes: u64 = read(Path::new("proc/meminfo"))?
        .strip_prefix("MemTotal:")?
        .split_whitespace()
        .next()?
        .parse()
        .ok()?;
    let mut least = kilobytes << 10;

    let memberships = read(Path::new("proc/self/cgroup")).unwrap_or_default();
    for line in memberships.lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, controllers, group] if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group)
            }
            _ => continue,
        };
        // A container may see its own group at the mount itself, under no name.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            // A group without a limit has the word `max`.
            let limit = read(&Path::new(mount).join(group).join(file));
            if let Some(Ok(limit)) = limit.map(|text| text.trim().parse()) {
                least = least.min(limit);
            }
        }
    }
    Some(least)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1 << 20;

    fn available_with(membership: &str, limits: &[(&str, &str)]) -> u64 {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("proc/meminfo".to_owned(), "MemTotal: 1000 kB\n"),
            ("proc/self/cgroup".to_owned(), membership),
        ];
        let limits = limits
            .iter()
            .map(|(path, text)| (format!("sys/fs/cgroup/{path}"), *text));
        for (path, text) in files.into_iter().chain(limits) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        available(root.path()).unwrap()
    }

    #[test]
    fn the_least_limit_on_the_way_to_the_processs_own_group_counts() {
        let nested = [
            ("a/memory.max", "700\n"),
            ("a/b/memory.max", "max\n"),
            ("other/memory.max", "1\n"),
        ];
        assert_eq!(available_with("0::/a/b\n", &nested), 700);
        assert_eq!(available_with("0::/\n", &nested), 1000 << 10);
        let old = [("memory/job/memory.limit_in_bytes", "500\n")];
        assert_eq!(available_with("4:memory:/job\n1:cpu:/\n0::/\n", &old), 500);
        let container = [("memory/memory.limit_in_bytes", "300\n")];
        assert_eq!(available_with("4:memory:/docker/1\n", &container), 300);
    }

    #[test]
    fn the_budget_stays_below_a_small_limit_as_long_as_a_task_fits() {
        let budgets = [256, 512, 1024, 1536, 2048, 65536].map(|size| budget_for(size * MB) / MB);
        assert_eq!(budgets, [512, 512, 768, 1024, 1024, 32768]);
    }
}
