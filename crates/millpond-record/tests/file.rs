use std::fs::{self, File};

use millpond_record::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SPIKE_AT: u64 = 1234;

/// `moments` at four a second, in each of which `busy` of `sites` sites change.
fn record(moments: u64, sites: u32, busy: u32) -> (tempfile::TempDir, Recording, u64) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    let run = Run { command: vec!["serve".into()], ..Run::default() };
    let mut recorder = Recorder::create(&path, run).unwrap();
    for line in 0..sites {
        let frame = |depth| Frame { function: format!("f{depth}"), line, ..Frame::default() };
        recorder.add_site(Site::default(), &[0, 1, 2, 3, 4].map(frame));
    }
    let mut largest = 0;
    for index in 0..moments {
        let live = if index == SPIKE_AT { 1 << 40 } else { (1 << 30) + index % 7 };
        let figures = Figures { resident: live, allocated: index << 20, ..Figures::default() };
        let rows = (0..busy).map(|n| Row { site: (index as u32 * busy + n) % sites, figures });
        let split = Split { live, ..Split::default() };
        recorder.add_moment(Moment {
            ms: index * 250,
            split,
            rows: rows.collect(),
            ..<_>::default()
        });
        recorder.flush().unwrap();
        largest = largest.max(fs::metadata(&path).unwrap().len());
    }
    (folder, recorder.finish(), largest)
}

fn small_file() -> (Vec<u8>, Recording) {
    let (folder, recording, _) = record(20, 3, 2);
    (fs::read(folder.path().join("run")).unwrap(), recording)
}

#[test]
fn a_busy_hour_stays_small_and_keeps_its_peak_and_every_sites_last_row() {
    let (folder, recording, largest) = record(4 * 3600, 5000, 200);
    assert!(largest < 20 << 20, "{largest}");
    let (found, cut) = read(File::open(folder.path().join("run")).unwrap()).unwrap();
    assert!(found == recording && !cut);
    assert!(found.moments.iter().any(|moment| moment.ms == SPIKE_AT * 250));
    let rows = found.moments.iter().flat_map(|moment| &moment.rows);
    let last: std::collections::HashMap<_, _> = rows.map(|row| (row.site, row.figures)).collect();
    assert_eq!(last.len(), 5000);
    assert!(last.values().all(|figures| figures.allocated >> 20 >= 4 * 3600 - 25));
}

#[test]
fn a_truncated_file_gives_what_it_has() {
    let (bytes, whole) = small_file();
    let mut lengths = Vec::new();
    for len in 0..=bytes.len() {
        match read(&bytes[..len]) {
            Ok((part, _)) => {
                assert!(whole.moments.starts_with(&part.moments));
                lengths.push(part.moments.len());
            }
            Err(error) => assert!(matches!(error, ReadError::Empty) && lengths.is_empty()),
        }
    }
    lengths.dedup();
    assert_eq!(lengths, Vec::from_iter(0..=20));
    assert!(read(&bytes[..bytes.len() - 1]).unwrap().1);
}

#[test]
fn other_files_are_refused_by_name() {
    assert!(matches!(read(&b"\x7fELF"[..]), Err(ReadError::Foreign)));
    assert!(matches!(read(std::io::repeat(0)), Err(ReadError::Foreign)));
    assert!(matches!(read(&b"millpond recording 2\n"[..]), Err(ReadError::Newer(2))));
    let endless = std::io::Read::chain(&b"millpond recording 1\n"[..], std::io::repeat(0));
    assert!(matches!(read(endless), Err(ReadError::TooLarge)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn damage_never_yields_a_bad_index(damage: Vec<(prop::sample::Index, u8)>) {
        let (mut bytes, _) = small_file();
        for (place, byte) in damage.into_iter().take(3) {
            *place.get_mut(&mut bytes) = byte;
        }
        if let Ok((found, _)) = read(&bytes[..]) {
            let mut rows = found.moments.iter().flat_map(|moment| &moment.rows);
            prop_assert!(rows.all(|row| (row.site as usize) < found.sites.len()));
            let mut frames = found.sites.iter().flat_map(|site| &site.stack);
            prop_assert!(frames.all(|&frame| (frame as usize) < found.frames.len()));
        }
    }
}
