//! How much memory the process may use, and how much of that is left.

use std::fmt::Write;

use rustix::process::{Resource, getrlimit};

use super::files::{self, Path};

/// The files of one version of the memory controller.
struct Controller {
    limits: &'static [&'static str],
    usage: &'static str,
    /// The field of `memory.stat` for page cache that the kernel drops before it kills.
    reclaimable: &'static str,
    /// The file that counts kills.
    events: &'static str,
}

const V1: Controller = Controller {
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    reclaimable: "total_inactive_file",
    events: "memory.oom_control",
};
const V2: Controller = Controller {
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    reclaimable: "inactive_file",
    events: "memory.events",
};

/// What version 1 reports, give or take a page, for no limit.
const UNLIMITED: usize = usize::MAX / 4;

struct Cgroup {
    controller: &'static Controller,
    directory: Path,
    /// How much of `directory` is the mount point.
    mount_len: usize,
}

/// The limits over this process: the machine's, its cgroups', `ulimit`'s and strict overcommit's.
/// Only the cgroup's place is remembered; the figures are read anew each time.
pub struct Limits<'a> {
    /// What stands for `/`.
    root: &'a str,
    cgroup: Option<Cgroup>,
}

impl Limits<'static> {
    pub fn of_this_process() -> Self {
        Self::under("")
    }
}

impl<'a> Limits<'a> {
    fn under(root: &'a str) -> Self {
        Self { root, cgroup: Cgroup::find(root, &V1).or_else(|| Cgroup::find(root, &V2)) }
    }

    /// The machine's memory, or the tightest cgroup limit if that is lower.
    pub fn total(&self) -> Option<usize> {
        let limits = self.cgroup.iter().flat_map(Cgroup::limited).map(|(_, limit)| limit);
        limits.chain(self.field("meminfo", "MemTotal")).min()
    }

    /// How much may be cached, when `cached` is now: a share of what would be free without it.
    ///
    /// Half where the limit is on memory, which others fill gradually. An eighth where it is on
    /// addresses, since there one `mmap` by the program fails at once.
    pub fn allowance(&self, cached: usize) -> usize {
        let cgroups = self.cgroup.iter().flat_map(Cgroup::headrooms);
        let memory = cgroups.chain(self.field("meminfo", "MemAvailable"));
        let addresses = [
            self.commit_headroom(),
            self.ulimit_headroom(Resource::As, "VmSize"),
            self.ulimit_headroom(Resource::Data, "VmData"),
        ];
        let share = |parts: usize| move |headroom: usize| headroom.saturating_add(cached) / parts;
        let shares = memory.map(share(2)).chain(addresses.into_iter().flatten().map(share(8)));
        shares.min().unwrap_or(usize::MAX)
    }

    /// The processes killed for memory: in our cgroup if it says, since the machine's count has other
    /// containers' too.
    pub fn kills(&self) -> Option<usize> {
        let in_group = self.cgroup.as_ref().and_then(|Cgroup { directory, controller, .. }| {
            files::field(
                &files::path(format_args!("{directory}/{}", controller.events))?,
                "oom_kill",
            )
        });
        in_group.or_else(|| self.field("vmstat", "oom_kill"))
    }

    fn commit_headroom(&self) -> Option<usize> {
        const STRICT: usize = 2;
        let mode = files::path(format_args!("{}/proc/sys/vm/overcommit_memory", self.root))?;
        files::number(&mode).filter(|&mode| mode == STRICT)?;
        let limit = self.field("meminfo", "CommitLimit")?;
        Some(limit.saturating_sub(self.field("meminfo", "Committed_AS")?))
    }

    fn ulimit_headroom(&self, resource: Resource, usage: &str) -> Option<usize> {
        let limit = getrlimit(resource).current? as usize;
        Some(limit.saturating_sub(self.field("self/status", usage)?))
    }

    fn field(&self, file: &str, name: &str) -> Option<usize> {
        files::field(&files::path(format_args!("{}/proc/{file}", self.root))?, name)
    }
}

impl Cgroup {
    fn find(root: &str, controller: &'static Controller) -> Option<Self> {
        let v1 = controller.usage == V1.usage;
        let names_memory = |list: &str| list.split(',').any(|name| name == "memory");
        // Filled in place: each copy of a path would take more of the program's stack.
        let (mut group, mut directory) = (Path::new(), Path::new());
        files::find(&files::path(format_args!("{root}/proc/self/cgroup"))?, |line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let ours = if v1 { names_memory(controllers) } else { controllers.is_empty() };
            ours.then(|| group.try_push_str(path).ok())?
        })?;
        let mut find_mount = |must_hold_group: bool| {
            files::find(&files::path(format_args!("{root}/proc/self/mountinfo"))?, |line| {
                let (mount, file_system) = line.split_once(" - ")?;
                let mut file_system = file_system.split(' ');
                let (kind, options) = (file_system.next()?, file_system.nth(1)?);
                let ours =
                    if v1 { kind == "cgroup" && names_memory(options) } else { kind == "cgroup2" };
                let mut mount = mount.split(' ');
                let (mounted_group, point) = (mount.nth(3).filter(|_| ours)?, mount.next()?);
                // A container sees its own group at the mount point, under whatever name.
                let below = group.strip_prefix(mounted_group.trim_end_matches('/'));
                let below = below.or((!must_hold_group).then_some(""))?;
                directory.clear();
                write!(directory, "{root}{point}{}", below.trim_end_matches('/')).ok()?;
                Some(root.len() + point.len())
            })
        };
        let mount_len = [true, false].into_iter().find_map(&mut find_mount)?;
        Some(Self { controller, directory, mount_len })
    }

    /// The group and its ancestors that have a limit, each with that limit.
    fn limited(&self) -> impl Iterator<Item = (&str, usize)> {
        std::iter::successors(Some(self.directory.as_str()), |directory| {
            Some(directory.rsplit_once('/')?.0).filter(|parent| parent.len() >= self.mount_len)
        })
        .filter_map(|directory| {
            let limits = self.controller.limits.iter().filter_map(|file| number(directory, file));
            Some((directory, limits.min().filter(|&limit| limit < UNLIMITED)?))
        })
    }

    fn headrooms(&self) -> impl Iterator<Item = usize> {
        self.limited().filter_map(|(directory, limit)| {
            let usage = number(directory, self.controller.usage)?;
            let stat = files::path(format_args!("{directory}/memory.stat"))?;
            let reclaimable = files::field(&stat, self.controller.reclaimable).unwrap_or(0);
            Some(limit.saturating_sub(usage.saturating_sub(reclaimable)))
        })
    }
}

fn number(directory: &str, file: &str) -> Option<usize> {
    files::number(&files::path(format_args!("{directory}/{file}"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CACHED: usize = 1000;
    const MEMINFO: (&str, &str) = (
        "proc/meminfo",
        "MemTotal: 100 kB\nMemAvailable: 50 kB\nCommitLimit: 60 kB\nCommitted_AS: 57 kB\n",
    );

    fn total_and_allowance(files: &[(&str, &str)]) -> (Option<usize>, usize) {
        given(files, |limits| (limits.total(), limits.allowance(CACHED)))
    }

    fn given<T>(files: &[(&str, &str)], ask: impl Fn(Limits) -> T) -> T {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        ask(Limits::under(root.path().to_str().unwrap()))
    }

    #[test]
    fn kills_are_counted_in_our_own_group_under_the_mount_that_holds_it() {
        let mounts = "30 1 0:2 /other /first rw - cgroup2 cgroup2 rw\n\
                      31 1 0:2 / /second rw - cgroup2 cgroup2 rw\n";
        let files = [
            ("proc/vmstat", "oom_kill 9\n"),
            ("proc/self/cgroup", "0::/job\n"),
            ("proc/self/mountinfo", mounts),
            ("first/memory.events", "oom_kill 5\n"),
            ("second/job/memory.events", "oom 3\noom_kill 2\n"),
        ];
        assert_eq!(given(&files, |limits| limits.kills()), Some(2));
        assert_eq!(given(&files[..4], |limits| limits.kills()), Some(9));
    }

    #[test]
    fn without_a_cgroup_the_machine_is_the_limit() {
        assert_eq!(total_and_allowance(&[MEMINFO]), (Some(102_400), (51_200 + CACHED) / 2));
        assert_eq!(total_and_allowance(&[]), (None, usize::MAX));
    }

    #[test]
    fn strict_overcommit_is_a_limit() {
        let strict = ("proc/sys/vm/overcommit_memory", "2\n");
        assert_eq!(total_and_allowance(&[MEMINFO, strict]).1, (3072 + CACHED) / 8);
    }

    #[test]
    fn the_tightest_v2_ancestor_counts_and_its_page_cache_does_not() {
        let found = total_and_allowance(&[
            MEMINFO,
            ("proc/self/cgroup", "0::/job/step\n"),
            ("proc/self/mountinfo", "30 1 0:2 / /cg rw shared:9 - cgroup2 cgroup2 rw\n"),
            ("cg/job/step/memory.max", "max\n"),
            ("cg/job/step/memory.high", "8000\n"),
            ("cg/job/step/memory.current", "1000\n"),
            ("cg/job/memory.max", "9000\n"),
            ("cg/job/memory.current", "8500\n"),
            ("cg/job/memory.stat", "anon 1\ninactive_file 700\n"),
        ]);
        assert_eq!(found, (Some(8000), (1200 + CACHED) / 2));
    }

    #[test]
    fn a_v1_container_finds_its_group_at_the_mount_point() {
        let mounts = "30 1 0:2 / /unified rw - cgroup2 cgroup2 rw\n\
                      31 1 0:3 /docker/a /cpu rw - cgroup cgroup rw,cpu\n\
                      32 1 0:4 /docker/a /memory rw - cgroup cgroup rw,memory\n";
        let found = total_and_allowance(&[
            MEMINFO,
            ("proc/self/cgroup", "5:cpu:/docker/a\n4:memory:/docker/a\n0::/\n"),
            ("proc/self/mountinfo", mounts),
            ("memory/memory.limit_in_bytes", "4000\n"),
            ("memory/memory.usage_in_bytes", "3000\n"),
            ("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n"),
        ]);
        assert_eq!(found, (Some(4000), (1500 + CACHED) / 2));
    }
}
