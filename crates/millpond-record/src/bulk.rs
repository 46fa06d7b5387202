//! How much memory a file would take, found without decoding it. Two bytes can stand for a record of
//! hundreds.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::{Cell, Frame, Interruption, Moment, Pool, Process, Row, Site};

/// A message's lists: each one's field number, the size of an item, and that item's own lists.
struct Lists(&'static [(u32, usize, Lists)]);

const NONE: Lists = Lists(&[]);
const TEXT: usize = size_of::<String>();
const RUN: Lists =
    Lists(&[(1, TEXT, NONE), (10, TEXT, NONE), (14, size_of::<Interruption>(), NONE)]);
const MOMENT: Lists = Lists(&[
    (4, size_of::<Row>(), NONE),
    (6, size_of::<Pool>(), Lists(&[(3, 4 * TEXT, NONE)])),
    (8, 0, Lists(&[(3, size_of::<Cell>(), NONE)])),
    (9, TEXT, NONE),
]);
const RECORDING: Lists = Lists(&[
    (1, 0, RUN),
    (2, size_of::<Frame>(), NONE),
    // Its analysis takes far more than a site itself.
    (3, 8 * size_of::<Site>(), NONE),
    (4, size_of::<Moment>(), MOMENT),
    (5, size_of::<Process>(), NONE),
]);

pub fn of_pieces(mut bytes: &[u8]) -> usize {
    std::iter::from_fn(|| Some(of(delimited(&mut bytes)?, &RECORDING))).sum()
}

fn delimited<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = decode_varint(bytes).ok()?.try_into().ok()?;
    bytes.split_off(..len)
}

/// Up to the first fault, where decoding stops too.
fn of(mut bytes: &[u8], lists: &Lists) -> usize {
    let next_field = || {
        let (tag, kind) = decode_key(&mut bytes).ok()?;
        match lists.0.iter().find(|list| list.0 == tag && kind == WireType::LengthDelimited) {
            Some((_, size, inner)) => Some(size + of(delimited(&mut bytes)?, inner)),
            None => skip_field(kind, tag, &mut bytes, DecodeContext::default()).ok().map(|()| 0),
        }
    };
    std::iter::from_fn(next_field).sum()
}
