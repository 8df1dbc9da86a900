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
        // Messages go on expiring into the dead letters of a system that has lost its role.
        if !caller.is_admin() {
            self.check_owner(&address)?;
        }
        if search.text.iter().chain(&search.message_id).any(|text| text.contains('\0')) {
            return Err(Error::invalid("A search cannot contain NUL; look for \\u0000 instead."));
        }
        Ok(self.broker.dead_letters(&address, search).await?)
    }

    /// Sends dead letters to this subscription again, and returns how many.
    pub async fn redrive(&self, caller: &Caller, target: Target<'_>, selection: Selection) -> Result<u64> {
        let address = self.authorize(caller, target, Use::Operate("redrive"))?;
        let which = selection.to_string();
        let count = self.broker.redrive(&address, selection).await?;
        self.record_change(caller, "redrive", &address, &format!("{count} of {which}")).await;
        Ok(count)
    }

    pub async fn discard(&self, caller: &Caller, target: Target<'_>, selection: Selection) -> Result<u64> {
        let address = self.authorize(caller, target, Use::Administer("discard"))?;
        let which = selection.to_string();
        let count = self.broker.discard(&address, selection).await?;
        self.record_change(caller, "discard", &address, &format!("{count} of {which}")).await;
        Ok(count)
    }
}
