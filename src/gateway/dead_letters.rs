use super::{Caller, Error, Gateway, Result, Target, access::Use};
use crate::model::dead_letter::{DeadLetter, Search, Selection};

impl Gateway {
    /// One page, and whether more follow.
    pub async fn dead_letters(
        &self,
        caller: &Caller,
        target: Target<'_>,
        search: &Search,
    ) -> Result<(Vec<DeadLetter>, bool)> {
        let address = self.authorize(caller, target, Use::Operate("list dead letters"))?;
        if search.text.iter().chain(&search.message_id).any(|text| text.contains('\0')) {
            return Err(Error::invalid("A search cannot contain NUL; look for \\u0000 instead."));
        }
        Ok(self.broker.dead_letters(&address, search).await?)
    }

    /// Sends dead letters to this subscription again, and returns how many.
    pub async fn redrive(&self, caller: &Caller, target: Target<'_>, selection: Selection) -> Result<u64> {
        Ok(self.broker.redrive(&self.authorize(caller, target, Use::Operate("redrive"))?, selection).await?)
    }

    pub async fn discard(&self, caller: &Caller, target: Target<'_>, selection: Selection) -> Result<u64> {
        Ok(self
            .broker
            .discard(&self.authorize(caller, target, Use::Administer("discard"))?, selection)
            .await?)
    }
}
