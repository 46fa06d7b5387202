//! The keys and values that attention looks at: two tensors, or a cache's pages.

use std::ops::Range;

use millpond::backend::Host;

use crate::numbers::{Numbers, View};

pub enum Past<'a> {
    Tensors { keys: View<'a>, values: View<'a>, len: usize },
    Pages { sequences: &'a [millpond::KvCache<Host>], layer: usize },
}

/// Tokens that lie together. The views begin at the first of them.
pub struct Run<'a> {
    pub positions: Range<usize>,
    pub keys: View<'a>,
    pub values: View<'a>,
}

const CHECKED: &str = "the positions were checked before the kernels began";

impl<'a> Past<'a> {
    pub fn len(&self, sequence: usize) -> usize {
        match *self {
            Self::Tensors { len, .. } => len,
            Self::Pages { sequences, layer } => {
                sequences[sequence].positions(layer).expect(CHECKED).end
            }
        }
    }

    /// Covers `positions` in order, with at most `longest` tokens in a run.
    pub fn runs(
        &self,
        sequence: usize,
        mut positions: Range<usize>,
        longest: usize,
    ) -> impl Iterator<Item = Run<'a>> {
        std::iter::from_fn(move || {
            let wanted = positions.start..positions.end.min(positions.start + longest);
            let run = (!wanted.is_empty()).then(|| self.first_run(sequence, wanted))?;
            positions.start = run.positions.end;
            Some(run)
        })
    }

    fn first_run(&self, sequence: usize, positions: Range<usize>) -> Run<'a> {
        match *self {
            Self::Tensors { keys, values, .. } => {
                let [keys, values] =
                    [keys, values].map(|all| all.at([sequence, 0, positions.start, 0]));
                Run { positions, keys, values }
            }
            Self::Pages { sequences, layer } => {
                let (cache, shape) = (&sequences[sequence], sequences[sequence].shape());
                let page =
                    cache.page_table(layer, positions).expect(CHECKED).next().expect(CHECKED);
                let strides = [0, shape.head_size, shape.kv_heads * shape.head_size, 1];
                let [keys, values] = page.as_slices().map(|bytes| View {
                    numbers: Numbers::from_bytes(shape.element, bytes),
                    start: 0,
                    strides,
                });
                Run { positions: page.positions, keys, values }
            }
        }
    }
}
