//! What an executable's headers say about how it will be loaded.

use std::fs::File;
use std::path::Path;

use object::Endianness;
use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, Sym};
use object::read::{ReadCache, ReadRef};

type Header = FileHeader64<Endianness>;

const OUR_MACHINE: u16 =
    if cfg!(target_arch = "x86_64") { elf::EM_X86_64 } else { elf::EM_AARCH64 };

pub enum Binary {
    OtherMachine,
    Native(Linking),
}

#[derive(Default)]
pub struct Linking {
    /// The dynamic loader that it asks for.
    pub loader: Option<Vec<u8>>,
    /// Libraries and the loader itself have a name; programs do not.
    pub has_name: bool,
    pub needed: Vec<Vec<u8>>,
    pub defines_malloc: bool,
}

/// `None` if it is not an ELF file that can be read.
pub fn inspect(path: &Path) -> Option<Binary> {
    let data = &ReadCache::new(File::open(path).ok()?);
    if data.read_bytes_at(0, 4).ok()? != elf::ELFMAG {
        return None;
    }
    let header = Header::parse(data).ok().filter(|header| {
        header.endian().is_ok_and(|endian| header.e_machine(endian) == OUR_MACHINE)
    });
    let Some(header) = header else { return Some(Binary::OtherMachine) };
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, data).ok()?;
    let loader = segments.iter().find_map(|segment| segment.interpreter(endian, data).ok()?);
    let mut linking = Linking { loader: loader.map(<[u8]>::to_vec), ..Linking::default() };
    // A file without section headers is taken to define nothing.
    let _ = read_sections(header, endian, data, &mut linking);
    Some(Binary::Native(linking))
}

fn read_sections<'a>(
    header: &Header,
    endian: Endianness,
    data: impl ReadRef<'a>,
    linking: &mut Linking,
) -> Option<()> {
    let sections = header.sections(endian, data).ok()?;
    let (entries, strings) = sections.dynamic(endian, data).ok()??;
    let strings = sections.strings(endian, data, strings).ok()?;
    for entry in entries {
        match entry.tag32(endian) {
            Some(elf::DT_NEEDED) => {
                linking.needed.push(strings.get(entry.val32(endian)?).ok()?.to_vec())
            }
            Some(elf::DT_SONAME) => linking.has_name = true,
            _ => {}
        }
    }
    let symbols = sections.symbols(endian, data, elf::SHT_DYNSYM).ok()?;
    let (name, any_version) = (b"malloc", Default::default());
    let malloc = match sections.gnu_hash(endian, data).ok()? {
        Some((table, _)) => {
            table.find(endian, name, elf::gnu_hash(name), None, &symbols, &any_version)
        }
        None => sections.hash(endian, data).ok()??.0.find(
            endian,
            name,
            elf::hash(name),
            None,
            &symbols,
            &any_version,
        ),
    };
    linking.defines_malloc = !malloc?.1.is_undefined(endian);
    Some(())
}
