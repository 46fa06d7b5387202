//! The model's own way to write a conversation as text.

use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, Value, context};

use crate::Files;

pub struct Message {
    pub role: &'static str,
    pub content: String,
}

pub struct Template(Environment<'static>);

impl Template {
    pub fn load(files: &Files) -> Result<Self> {
        let config: serde_json::Value = files.json("tokenizer_config.json")?;
        let source = match config["chat_template"].as_str() {
            Some(source) => source.into(),
            None => std::fs::read_to_string(
                files.get("chat_template.jinja").context("the model has no chat template")?,
            )?,
        };
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |words: String| {
            Err::<(), _>(Error::new(ErrorKind::InvalidOperation, words))
        });
        for name in ["bos_token", "eos_token"] {
            let token = config[name].as_str().or(config[name]["content"].as_str());
            jinja.add_global(name, token.unwrap_or_default());
        }
        jinja.add_template_owned("chat", source)?;
        Ok(Self(jinja))
    }

    /// Up to where the next answer begins.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let messages = messages
            .iter()
            .map(|said| context!(role => said.role, content => said.content.as_str()));
        let variables =
            context!(messages => Value::from_iter(messages), add_generation_prompt => true);
        Ok(self.0.get_template("chat")?.render(variables)?)
    }
}
