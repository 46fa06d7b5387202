use std::io::{IsTerminal, Write, stdin, stdout};
use std::time::Instant;

use anyhow::{Error, Result};
use candle_core::DType;
use candle_transformers::generation::LogitsProcessor;
use clap::Parser;
use millpond_candle::KvCache;
use millpond_chat::{DEFAULT_MODEL, Files, Message, Model, Template};
use tokenizers::Tokenizer;

#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: millpond::Allocator = millpond::Allocator;

/// Chat with a Llama-style model on the CPU. Each line of standard input is one message.
#[derive(Parser)]
struct Options {
    /// A folder, or `owner/name` on the Hugging Face hub
    #[arg(long, default_value = DEFAULT_MODEL)]
    model: String,
    /// What the model is told before the conversation
    #[arg(long)]
    system: Option<String>,
    /// The most tokens in an answer
    #[arg(long, default_value_t = 512)]
    max_tokens: usize,
    /// At 0 the likeliest token is always taken
    #[arg(long, default_value_t = 0.0)]
    temperature: f64,
    /// For sampling at a temperature
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The type of the cache's numbers: f32, f16 or bf16
    #[arg(long, default_value = "f32", value_parser = |name: &str| name.trim().to_lowercase().parse::<DType>())]
    cache: DType,
}

struct Chat {
    model: Model,
    tokenizer: Tokenizer,
    sampler: LogitsProcessor,
    cache: KvCache,
    /// The tokens in the cache.
    seen: Vec<u32>,
}

impl Chat {
    /// Prints the answer as it comes.
    fn answer(&mut self, conversation: &str, max_tokens: usize) -> Result<String> {
        let encoded = self.tokenizer.encode(conversation, false).map_err(Error::from_boxed)?;
        // A template may rewrite earlier turns, and their text may split into other tokens.
        let but_last = encoded.get_ids().iter().take(encoded.len().saturating_sub(1));
        let same = but_last.zip(&self.seen).take_while(|(new, old)| new == old).count();
        if self.cache.truncate(same).is_err() {
            self.cache.reset();
        }
        self.seen.truncate(self.cache.len());
        let mut next = encoded.get_ids()[self.seen.len()..].to_vec();

        let (mut answer, mut decoder) = (String::new(), self.tokenizer.decode_stream(true));
        let mut times = Vec::new();
        while times.len() < max_tokens {
            let token = self.sampler.sample(&self.model.forward(&next, &mut self.cache)?)?;
            times.push(Instant::now());
            self.seen.append(&mut next);
            if self.model.config.ends_answer(token) {
                break;
            }
            next.push(token);
            let text = decoder.step(token).map_err(Error::from_boxed)?.unwrap_or_default();
            let printable = text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "");
            write!(stdout(), "{printable}").and_then(|()| stdout().flush())?;
            answer += &text;
        }
        writeln!(stdout())?;
        if let [first, .., last] = times[..] {
            let rate = (times.len() - 1) as f64 / (last - first).as_secs_f64();
            eprintln!("[{rate:.1} tokens a second; cache: {}]", self.cache.usage());
        }
        Ok(answer)
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let files = Files::open(&options.model)?;
    let config: millpond_chat::Config = files.json("config.json")?;
    config.check()?;
    let (template, tokenizer) = (Template::load(&files)?, files.tokenizer()?);
    let model = Model::load(config, &files.weights()?)?;
    let sampler = LogitsProcessor::new(options.seed, Some(options.temperature), None);
    let cache = model.new_cache(options.cache)?;
    let mut chat = Chat { model, tokenizer, sampler, cache, seen: Vec::new() };

    let mut messages =
        Vec::from_iter(options.system.map(|content| Message { role: "system", content }));
    loop {
        if stdin().is_terminal() {
            eprint!("> ");
        }
        let Some(line) = stdin().lines().next().transpose()? else { return Ok(()) };
        if !line.trim().is_empty() {
            messages.push(Message { role: "user", content: line.trim().into() });
            let content = chat.answer(&template.render(&messages)?, options.max_tokens)?;
            messages.push(Message { role: "assistant", content });
        }
    }
}
