use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Module, Tensor};
use candle_nn::{Embedding, Linear, RmsNorm, VarBuilder, rotary_emb::rope};
use millpond_candle::{Attention, KvCache, KvShape, element_of};

use crate::Config;

/// A prompt goes through in parts, so that its temporaries are small at any length.
const PART: usize = 512;

pub struct Model {
    pub config: Config,
    embedding: Embedding,
    frequencies: Tensor,
    layers: Vec<Layer>,
    norm: RmsNorm,
    head: Linear,
}

struct Layer {
    attention_norm: RmsNorm,
    query_key_value: [Linear; 3],
    output: Linear,
    mlp_norm: RmsNorm,
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl Model {
    pub fn load(config: Config, weights: &VarBuilder) -> Result<Self> {
        config.check()?;
        let Config { hidden_size: hidden, intermediate_size: inner, vocab_size, .. } = config;
        let [queries, keys] =
            [config.num_attention_heads, config.kv_heads()].map(|heads| heads * config.head_size());
        let norm = |name: &str| candle_nn::rms_norm(hidden, config.rms_norm_eps, weights.pp(name));
        let linear = |name: &str, from, to| {
            let weights = weights.pp(name);
            candle_nn::linear_b(from, to, weights.contains_tensor("bias"), weights)
        };
        let layer = |index| {
            let name = |part| format!("model.layers.{index}.{part}");
            Ok(Layer {
                attention_norm: norm(&name("input_layernorm"))?,
                query_key_value: [
                    linear(&name("self_attn.q_proj"), hidden, queries)?,
                    linear(&name("self_attn.k_proj"), hidden, keys)?,
                    linear(&name("self_attn.v_proj"), hidden, keys)?,
                ],
                output: linear(&name("self_attn.o_proj"), queries, hidden)?,
                mlp_norm: norm(&name("post_attention_layernorm"))?,
                gate: linear(&name("mlp.gate_proj"), hidden, inner)?,
                up: linear(&name("mlp.up_proj"), hidden, inner)?,
                down: linear(&name("mlp.down_proj"), inner, hidden)?,
            })
        };
        let embedding = candle_nn::embedding(vocab_size, hidden, weights.pp("model.embed_tokens"))?;
        Ok(Self {
            frequencies: Tensor::new(config.frequencies(), &Device::Cpu)?.unsqueeze(0)?,
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
            norm: norm("model.norm")?,
            head: match config.tie_word_embeddings {
                true => Linear::new(embedding.embeddings().clone(), None),
                false => linear("lm_head", hidden, vocab_size)?,
            },
            embedding,
            config,
        })
    }

    pub fn new_cache(&self, dtype: DType) -> Result<KvCache> {
        let Self { config, layers, .. } = self;
        let shape =
            KvShape::new(layers.len(), config.kv_heads(), config.head_size(), element_of(dtype)?);
        Ok(KvCache::new(config.window().map_or(shape, |window| shape.with_window(window)))?)
    }

    /// Adds `tokens` to the cache, and returns the logits for the one after them.
    pub fn forward(&self, tokens: &[u32], cache: &mut KvCache) -> Result<Tensor> {
        let (len, most) = (cache.len() + tokens.len(), self.config.max_position_embeddings);
        ensure!(len <= most, "the conversation has {len} tokens, and the model takes {most}");
        let mut last = None;
        for part in tokens.chunks(PART) {
            last = Some(self.through_layers(part, cache)?.narrow(1, part.len() - 1, 1)?);
        }
        let last = self.norm.forward(&last.context("there are no tokens")?)?;
        Ok(self.head.forward(&last)?.flatten_all()?)
    }

    fn through_layers(&self, tokens: &[u32], cache: &mut KvCache) -> Result<Tensor> {
        let (start, len, dtype) = (cache.len(), tokens.len(), cache.dtype());
        let positions = Tensor::arange(start as f32, (start + len) as f32, &Device::Cpu)?;
        let angles = positions.unsqueeze(1)?.broadcast_mul(&self.frequencies)?;
        let (cos, sin) = (angles.cos()?, angles.sin()?);
        let turned = |x: Tensor| rope(&x.contiguous()?, &cos, &sin)?.to_dtype(dtype);

        let mut x = self.embedding.forward(&Tensor::new(tokens, &Device::Cpu)?.unsqueeze(0)?)?;
        for (index, layer) in self.layers.iter().enumerate() {
            let input = layer.attention_norm.forward(&x)?;
            let [q, k, v] = layer.query_key_value.each_ref().map(|projection| {
                projection
                    .forward(&input)?
                    .reshape((1, len, (), self.config.head_size()))?
                    .transpose(1, 2)
            });

            cache.append(index, &turned(k?)?, &v?.to_dtype(dtype)?)?;
            let y = Attention::causal().forward_cached(&turned(q?)?, cache, index)?;

            let y = y.to_dtype(DType::F32)?.transpose(1, 2)?.reshape((1, len, ()))?;
            x = (layer.output.forward(&y)? + x)?;
            let input = layer.mlp_norm.forward(&x)?;
            let inner = (layer.gate.forward(&input)?.silu()? * layer.up.forward(&input)?)?;
            x = (layer.down.forward(&inner)? + x)?;
        }
        Ok(x)
    }
}
