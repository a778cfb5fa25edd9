//! Resolves a prompt. One from a file beside the plan becomes the same template as if the plan had held its text.

use baton_proto::{
    plan::Template,
    text::{self, quoted},
};

use crate::{
    check_file::FileOr,
    decode::Positioned,
    diagnostic::Position,
    entry,
    limits::MAX_PROMPT_BYTES,
    resolver::Resolver,
    variables::{braced, variable_in},
    version::PlanVersion,
};

impl Resolver<'_> {
    pub fn prompt(&mut self, prompt: Option<&Positioned<FileOr<Template>>>) -> Template {
        let Some(Positioned { at, value }) = prompt else { return Template::default() };
        let template = match value {
            FileOr::Other(template) => template.clone(),
            FileOr::File(key) => match entry::given_name(key) {
                Some(name) if self.version == PlanVersion::V1 && !self.reading.is_given(name) => {
                    let message =
                        format!("the plan is given no file `{name}`, so the prompt is the text `files.{name}`");
                    self.report.warn(*at, message, "give it that file, or write the task");
                    Template(entry::shown(key))
                }
                Some(_) => self.given_prompt(key, *at),
                None => Template(self.prompt_text(key, *at)),
            },
        };
        self.params.check_with_texts(&template, *at, MAX_PROMPT_BYTES, self.report);
        template
    }

    /// A file that the plan is given is data, such as an issue's text, so its braces stay as they are.
    fn given_prompt(&mut self, key: &str, at: Position) -> Template {
        let text = self.prompt_text(key, at);
        if let Some(variable) = variable_in(&text) {
            let message = format!("{} is not filled in {}", braced(variable), quoted(&entry::shown(key)));
            self.report.warn(at, message, "a given file is taken as it is; name a template with {file: PATH}");
        }
        Template::literal(&text)
    }

    /// It is empty until the plan is read with its texts.
    fn prompt_text(&mut self, key: &str, at: Position) -> String {
        self.attachments.mark(key, at).is_prompt = true;
        let Some(content) = self.reading.text(key) else { return String::new() };
        let text = match text::decode(content) {
            Ok(text) if text.trim().is_empty() => Err("it is empty".to_owned()),
            Ok(text) if text.contains('\0') => Err("it is not text; save it as UTF-8".to_owned()),
            Ok(text) => Ok(text.replace("\r\n", "\n")),
            Err(not_text) => Err(not_text.to_string()),
        };
        text.unwrap_or_else(|why| {
            self.report.error(at, format!("the prompt {}: {why}", quoted(&entry::shown(key))));
            String::new()
        })
    }
}
