use std::sync::LazyLock;

use candle_core::{DType, Device, Error, Result, Tensor, bail};
use millpond::backend::Host;
use millpond::{Element, KvShape, KvUsage, Pool, Queue};

use crate::check;
use crate::numbers::Numbers;

type Sequence = millpond::KvCache<Host>;

/// The element type for candle's `dtype`.
pub fn element_of(dtype: DType) -> Result<Element> {
    match dtype {
        DType::F32 => Ok(Element::F32),
        DType::F16 => Ok(Element::F16),
        DType::BF16 => Ok(Element::Bf16),
        _ => Err(Error::Msg(format!("the type must be F32, F16 or BF16, not {dtype:?}"))),
    }
}

/// The keys and values of all layers of a model, for a batch of sequences.
///
/// It copies what it is given, and so keeps no tensor and no autograd history alive. A clone is a
/// [fork](Self::fork).
#[derive(Debug)]
pub struct KvCache {
    /// Never empty, and all of one shape.
    sequences: Vec<Sequence>,
    /// It was given a tensor that expects a gradient.
    pub(crate) owes_gradients: bool,
}

impl KvCache {
    /// An empty cache in a pool that the whole process shares, with the pool's default budget. The
    /// first append sets the size of the batch.
    pub fn new(shape: KvShape) -> Result<Self> {
        static QUEUE: LazyLock<Queue<Host>> = LazyLock::new(|| {
            Pool::new(Host).process_wide().queue(()).expect("a new pool has room for a queue")
        });
        Self::in_pool(&QUEUE, shape)
    }

    /// Like [`Self::new`], under the budget of your own pool.
    pub fn in_pool(queue: &Queue<Host>, shape: KvShape) -> Result<Self> {
        Ok(Self {
            sequences: vec![Sequence::new(queue, shape).map_err(Error::wrap)?],
            owes_gradients: false,
        })
    }

    /// What it was made with.
    pub fn shape(&self) -> &KvShape {
        self.sequences[0].shape()
    }

    /// The type of the tensors that it takes.
    pub fn dtype(&self) -> DType {
        match self.shape().element {
            Element::F32 => DType::F32,
            Element::F16 => DType::F16,
            Element::Bf16 => DType::BF16,
        }
    }

    /// The position of the next token, in the longest sequence. It changes when the last layer has
    /// been given that token, so each layer may ask before its append.
    pub fn len(&self) -> usize {
        self.sequences.iter().map(Sequence::len).max().unwrap_or(0)
    }

    /// Whether [`Self::len`] is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Each sequence of the batch, with its own length and its pages.
    pub fn sequences(&self) -> &[Sequence] {
        &self.sequences
    }

    /// Appends to a layer. Both tensors are `(batch, KV heads, tokens, head size)`, with any strides.
    /// After an error, the cache is as it was.
    pub fn append(&mut self, layer: usize, keys: &Tensor, values: &Tensor) -> Result<()> {
        let &KvShape { kv_heads, head_size, .. } = self.shape();
        let dims @ [batch, _, tokens, _] = check::heads_of("the keys", keys, self.dtype())?;
        if check::heads_of("the values", values, self.dtype())? != dims {
            bail!("the keys have the shape {dims:?}, and the values {:?}", values.dims());
        }
        let is_unused = || self.sequences.iter().all(|sequence| sequence.usage().pages == 0);
        let is_resized = batch != self.sequences.len() && batch > 0 && is_unused();
        let sequences = if is_resized { batch } else { self.sequences.len() };
        if dims != [sequences, kv_heads, tokens, head_size] {
            bail!(
                "the keys have the shape {dims:?}, and the cache takes (batch {sequences}, \
                 {kv_heads} heads, tokens, head size {head_size})"
            );
        }
        if is_resized {
            let mut resized = Vec::from_iter((0..batch).map(|_| self.sequences[0].fork()));
            append_to_all(&mut resized, layer, [keys, values], tokens)?;
            self.sequences = resized;
        } else {
            append_to_all(&mut self.sequences, layer, [keys, values], tokens)?;
        }
        self.owes_gradients |= keys.track_op() || values.track_op();
        Ok(())
    }

    /// Copies of the keys and the values that a layer holds, for code that needs tensors.
    pub fn to_tensors(&self, layer: usize) -> Result<(Tensor, Tensor)> {
        let held_by = |sequence: &Sequence| sequence.positions(layer).map_err(Error::wrap);
        let (held, mut bytes) = (held_by(&self.sequences[0])?, [Vec::new(), Vec::new()]);
        for sequence in &self.sequences {
            if held_by(sequence)? != held {
                bail!("the sequences differ in length, so no tensor can hold them. Use `split`");
            }
            for page in sequence.page_table(layer, held.clone()).map_err(Error::wrap)? {
                bytes.iter_mut().zip(page.as_slices()).for_each(|(all, part)| all.extend(part));
            }
        }
        let dims =
            [self.sequences.len(), held.len(), self.shape().kv_heads, self.shape().head_size];
        let [keys, values] = bytes.map(|bytes| {
            Tensor::from_raw_buffer(&bytes, self.dtype(), &dims, &Device::Cpu)?.transpose(1, 2)
        });
        Ok((keys?, values?))
    }

    /// Another cache with the same tokens. The two share each page until one writes to it.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self { sequences: self.sequences.iter().map(Sequence::fork).collect(), ..*self }
    }

    /// One batch of the sequences of several caches, which may differ in length. It copies no page.
    pub fn join(caches: impl IntoIterator<Item = Self>) -> Result<Self> {
        let caches = Vec::from_iter(caches);
        let owes_gradients = caches.iter().any(|cache| cache.owes_gradients);
        let sequences = Vec::from_iter(caches.into_iter().flat_map(|cache| cache.sequences));
        let Some(shape) = sequences.first().map(Sequence::shape) else {
            bail!("cannot join no caches");
        };
        if let Some(other) = sequences.iter().find(|other| other.shape() != shape) {
            bail!("cannot join caches of {shape:?} and of {:?}", other.shape());
        }
        Ok(Self { sequences, owes_gradients })
    }

    /// A cache for each sequence of the batch. It copies no page.
    pub fn split(self) -> Vec<Self> {
        let Self { sequences, owes_gradients } = self;
        sequences
            .into_iter()
            .map(|sequence| Self { sequences: vec![sequence], owes_gradients })
            .collect()
    }

    /// Keeps the first `len` tokens of each sequence. See [`millpond::KvCache::truncate`].
    pub fn truncate(&mut self, len: usize) -> Result<()> {
        // On a fork, since a later sequence may refuse.
        let mut shorter = self.fork();
        for sequence in &mut shorter.sequences {
            sequence.truncate(len).map_err(Error::wrap)?;
        }
        *self = shorter;
        Ok(())
    }

    /// Empties it. The next append sets the size of the batch again.
    pub fn reset(&mut self) {
        self.sequences.iter_mut().for_each(Sequence::reset);
        self.owes_gradients = false;
    }

    /// The bytes that the batch should take, and the bytes that it does.
    pub fn usage(&self) -> KvUsage {
        Sequence::usage_of(&self.sequences)
    }
}

impl Clone for KvCache {
    fn clone(&self) -> Self {
        self.fork()
    }
}

fn append_to_all(
    sequences: &mut [Sequence],
    layer: usize,
    tensors: [&Tensor; 2],
    tokens: usize,
) -> Result<()> {
    let rooms = sequences.iter_mut().map(|sequence| sequence.reserve(layer, tokens));
    let rooms = rooms.collect::<std::result::Result<Vec<_>, _>>().map_err(Error::wrap)?;
    let [keys, values] = tensors.map(|tensor| tensor.detach().transpose(1, 2)?.contiguous());
    let tensors = [keys?, values?];
    let [keys, values] = tensors.each_ref().map(Tensor::storage_and_layout);
    let batch = rooms.len();
    for (index, room) in rooms.into_iter().enumerate() {
        let [keys, values] = [&keys, &values].map(|(storage, layout)| {
            let size = tensors[0].dtype().size_in_bytes();
            let each = layout.shape().elem_count() / batch;
            let start = (layout.start_offset() + index * each) * size;
            Ok::<_, Error>(&Numbers::of(check::cpu(storage)?)?.bytes()[start..][..each * size])
        });
        room.write(keys?, values?).map_err(Error::wrap)?;
    }
    Ok(())
}
