//! `config.json` of Llama, Mistral and Qwen2 models.

use std::f32::consts::TAU;

use anyhow::{Result, ensure};
use candle_transformers::models::llama::LlamaEosToks;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Config {
    pub model_type: String,
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f64,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    sliding_window: Option<usize>,
    #[serde(default)]
    use_sliding_window: bool,
    eos_token_id: Option<LlamaEosToks>,
    rope_theta: Option<f32>,
    #[serde(alias = "rope_parameters")]
    rope_scaling: Option<Rope>,
}

#[derive(Deserialize)]
struct Rope {
    rope_theta: Option<f32>,
    #[serde(flatten)]
    scaling: Scaling,
}

#[derive(Deserialize)]
#[serde(tag = "rope_type", rename_all = "lowercase")]
enum Scaling {
    Default,
    Linear {
        factor: f32,
    },
    Llama3 {
        factor: f32,
        low_freq_factor: f32,
        high_freq_factor: f32,
        original_max_position_embeddings: f32,
    },
}

impl Config {
    /// Other models have the same names for their weights, and would load and talk nonsense.
    pub fn check(&self) -> Result<()> {
        let kind = self.model_type.as_str();
        let is_known = matches!(kind, "llama" | "mistral" | "qwen2");
        ensure!(is_known, "the model's type is {kind:?}, not llama, mistral or qwen2");
        ensure!(!self.use_sliding_window, "a window on only some layers is not supported");
        ensure!(self.num_attention_heads > 0, "the model has no attention heads");
        Ok(())
    }

    pub fn kv_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub fn head_size(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    pub fn window(&self) -> Option<usize> {
        self.sliding_window.filter(|_| self.model_type == "mistral")
    }

    pub fn ends_answer(&self, token: u32) -> bool {
        match &self.eos_token_id {
            Some(LlamaEosToks::Single(end)) => token == *end,
            Some(LlamaEosToks::Multiple(ends)) => ends.contains(&token),
            None => false,
        }
    }

    /// The radians by which each pair of a head's numbers turns for a token.
    pub fn frequencies(&self) -> Vec<f32> {
        let (rope, size) = (self.rope_scaling.as_ref(), self.head_size());
        let base = self.rope_theta.or_else(|| rope?.rope_theta).unwrap_or(10_000.0);
        let plain = (0..size).step_by(2).map(|at| base.powf(at as f32 / size as f32).recip());
        let scaled = plain.map(|frequency| match rope.map(|rope| &rope.scaling) {
            None | Some(Scaling::Default) => frequency,
            Some(Scaling::Linear { factor }) => frequency / factor,
            Some(Scaling::Llama3 {
                factor,
                low_freq_factor: low,
                high_freq_factor: high,
                original_max_position_embeddings: trained,
            }) => {
                let kept = ((trained * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                frequency * (kept + (1.0 - kept) / factor)
            }
        });
        scaled.collect()
    }
}
