//! A process's figures in `/proc`. A process can end at any time, and then they read as nothing.

use std::fs;

use millpond_record::Counts;

pub fn text(id: u32, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{id}/{file}")).unwrap_or_default()).into()
}

fn number_after(text: &str, label: &str) -> u64 {
    let rest = text.lines().find_map(|line| line.strip_prefix(label));
    rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}

pub fn page() -> u64 {
    rustix::param::page_size() as u64
}

#[derive(Clone, Copy, Default)]
pub struct Memory {
    pub anonymous: u64,
    pub files: u64,
    pub shared: u64,
    pub swap: u64,
}

pub fn memory(id: u32) -> Memory {
    let mut status = text(id, "status");
    if !status.contains("RssAnon:") {
        status = text(thread_with_memory(id), "status");
    }
    let [anonymous, files, shared, swap] = ["RssAnon:", "RssFile:", "RssShmem:", "VmSwap:"]
        .map(|label| number_after(&status, label) << 10);
    Memory { anonymous, files, shared, swap }
}

/// Cheap enough to ask all the time.
pub fn resident(id: u32) -> u64 {
    match resident_pages(id) {
        0 => resident_pages(thread_with_memory(id)) * page(),
        pages => pages * page(),
    }
}

fn resident_pages(id: u32) -> u64 {
    text(id, "statm").split(' ').nth(1).and_then(|pages| pages.parse().ok()).unwrap_or(0)
}

/// The main thread shows none once it has ended, and the others may work on.
pub fn thread_with_memory(id: u32) -> u32 {
    threads(id).find(|&thread| resident_pages(thread) > 0).unwrap_or(id)
}

fn threads(id: u32) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
    entries.filter_map(|thread| thread.file_name().to_str()?.parse().ok())
}

#[derive(Clone, Default)]
pub struct Stat {
    pub name: String,
    pub parent: u32,
    /// It was forked, and has not called `exec` since.
    pub is_copy: bool,
    /// With the id, this names one process for good.
    pub started: u64,
    pub counts: Counts,
}

/// None once the process has ended.
pub fn stat(id: u32) -> Option<Stat> {
    const FORKED_WITHOUT_EXEC: u64 = 0x40;
    let stat = text(id, "stat");
    let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let fields: Vec<_> = fields.split(' ').collect();
    // As proc(5) numbers them.
    let field = |number: usize| fields.get(number - 3).and_then(|f| f.parse().ok()).unwrap_or(0u64);
    let ms = |number| field(number) * 1000 / rustix::param::clock_ticks_per_second();
    let is_zombie = matches!(fields[0], "Z" | "X") && field(20) <= 1;
    (!is_zombie).then(|| Stat {
        name: name.into(),
        parent: field(4) as u32,
        is_copy: field(9) & FORKED_WITHOUT_EXEC != 0,
        started: field(22),
        counts: Counts {
            faults: field(10) + field(12),
            user_ms: ms(14),
            system_ms: ms(15),
            ..Counts::default()
        },
    })
}

pub fn is_alive(id: u32) -> bool {
    stat(id).is_some()
}

pub fn children(id: u32) -> Vec<u32> {
    let lists: String =
        threads(id).map(|thread| text(id, &format!("task/{thread}/children"))).collect();
    lists.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

pub fn command_of(id: u32) -> Result<Vec<String>, String> {
    let stat = stat(id).ok_or_else(|| format!("there is no process {id}."))?;
    let words: Vec<_> = text(id, "cmdline").split_terminator('\0').map(String::from).collect();
    Ok(if words.is_empty() { vec![stat.name] } else { words })
}
