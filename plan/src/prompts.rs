//! Resolves a prompt. One from a file becomes the same template as if the plan had held its text.

use baton_proto::{
    plan::{PlanFile, Template},
    text::{self, quoted},
};

use crate::{check_file::FileOr, decode::Positioned, limits::MAX_PROMPT_BYTES, resolver::Resolver};

impl Resolver<'_> {
    pub fn prompt(&mut self, prompt: Option<&Positioned<FileOr<Template>>>) -> Template {
        let Some(Positioned { at, value }) = prompt else { return Template::default() };
        let template = match value {
            FileOr::Other(template) => template.clone(),
            FileOr::File(path) => {
                self.attachments.note_prompt(path, *at);
                let Some(PlanFile::File(file)) = self.options.files.as_ref().and_then(|files| files.get(path)) else {
                    return Template::default();
                };
                let Some(content) = self.options.texts.as_ref().and_then(|texts| texts.get(&file.blob)) else {
                    return Template::default();
                };
                let why = match text::decode(content) {
                    Ok(text) if text.trim().is_empty() => Err("it is empty".to_owned()),
                    Ok(text) if text.contains('\0') => Err("it is not text; save it as UTF-8".to_owned()),
                    Ok(text) => Ok(Template(text.replace("\r\n", "\n"))),
                    Err(not_text) => Err(not_text.to_string()),
                };
                why.unwrap_or_else(|why| {
                    self.report.error(*at, format!("the prompt {}: {why}", quoted(path)));
                    Template::default()
                })
            }
        };
        self.params.check(&template, *at, MAX_PROMPT_BYTES, self.report);
        template
    }
}
