//! Lets an event's title, body and comment into an effect's messages, where they must not act.

use baton_proto::{forge::inert, plan::Template};

use crate::{
    decode::{Either, Positioned},
    effect::EffectFile,
    limits::MAX_COMMIT_MESSAGE_BYTES,
    params::Params,
};

const CUT: &str = " [cut]";

impl Params {
    /// Call it before the effect is resolved. The worker makes a pull request's values inert, and cuts them.
    pub fn admit_texts(&self, effect: &mut EffectFile) {
        if let Some(message) = &mut effect.message {
            message.value = self.with_texts_written(message);
        }
        let Some(pull_request) = &effect.pull_request else { return };
        let text_at = pull_request.body.as_ref().and_then(|body| match &body.value {
            Either::Short(_) => Some(body.at),
            Either::Long(long) => long.text.as_ref().map(|text| text.at),
        });
        text_at.into_iter().chain([pull_request.title.at]).for_each(|at| self.allow_texts_at(at));
    }

    /// The texts share the room that the rest of the message leaves, so that a long one cannot fail the run.
    fn with_texts_written(&self, message: &Positioned<Template>) -> Template {
        let uses = self.texts_in(message).count();
        if uses == 0 {
            return message.value.clone();
        }
        let rest = message.bind(|variable| self.text_of(variable).map(|_| String::new()));
        let room = MAX_COMMIT_MESSAGE_BYTES.saturating_sub(self.fill(&rest).len()) / uses;
        message.bind(|variable| {
            let param = self.text_of(variable)?;
            // Such a plan is only checked, and never run.
            Some(if self.is_unset(param) { "text".to_owned() } else { fitted(&self.values[param], room) })
        })
    }
}

fn fitted(text: &str, room: usize) -> String {
    let mut text = inert(text);
    // A brace at the end would join those of a variable after it.
    if text.ends_with('{') {
        text.push(' ');
    }
    if text.len() > room {
        text.truncate(text.floor_char_boundary(room.saturating_sub(CUT.len())));
        text += CUT;
    }
    text
}
