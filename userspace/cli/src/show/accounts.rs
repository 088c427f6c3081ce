//! `orgs` and `keys`.

use std::time::SystemTime;

use edge_limiter_control::{
    Tenant,
    commands::{Change, CreatedKey, Keys, OrgReport, OrgSummary, Orgs},
};

use super::{Page, Show, cell, time};

impl Show for OrgReport {
    fn show(&self, page: &mut Page) {
        let tenant = self.tenant.capitalised();
        match self.settings.in_words() {
            words if words.is_empty() => {
                page.line(format_args!("{tenant} has no settings of its own."))
            }
            words => page.line(format_args!("{tenant} has {words}.")),
        }
        if let Some(plan) =
            self.assumed_plan.as_ref().filter(|_| self.assumed_plan != self.settings.plan)
        {
            page.line(format_args!(
                "Its tokens and keys choose its plan; these are the numbers of plan {plan}."
            ));
        }
        for limit in &self.limits {
            page.line(format_args!("  - {} [{}]", limit.description, limit.name));
            for Change { numbers, reason, at, until, .. } in &limit.overrides {
                let until = cell(until.map(|until| format!(" until {}", time(until))));
                let reason = cell(reason.as_ref().map(|reason| format!(": {reason}")));
                page.line(format_args!(
                    "    Override of {numbers}, from {}{until}{reason}",
                    time(*at)
                ));
            }
        }
    }
}

impl Show for Orgs {
    fn show(&self, page: &mut Page) {
        let rows = self.orgs.iter().map(|OrgSummary { tenant, settings, overrides }| {
            let overrides: Vec<_> =
                overrides.iter().map(|(limit, numbers)| format!("{limit} {numbers}")).collect();
            let (plan, zone) = (settings.plan.as_ref(), settings.time_zone.as_ref());
            let (org, user) = match tenant {
                Tenant::Org(org) => (Some(org), None),
                Tenant::User(user) => (None, Some(user)),
            };
            [
                cell(org),
                cell(user),
                cell(plan),
                cell(settings.billing_day),
                cell(zone),
                overrides.join("; "),
            ]
        });
        page.table(["ORG", "USER", "PLAN", "BILLING DAY", "TIME ZONE", "OVERRIDES"], rows);
        if self.orgs.is_empty() {
            page.line("No org has settings or overrides.");
        }
    }
}

impl Show for CreatedKey {
    fn show(&self, page: &mut Page) {
        page.line(format_args!(
            "Created key {} for org {}. Copy it now; only its hash is kept.",
            self.info.id, self.info.org
        ));
        page.line(&self.key);
        page.notes(&self.notes);
    }
}

impl Show for Keys {
    fn show(&self, page: &mut Page) {
        let now = SystemTime::now().into();
        let rows = self.keys.iter().map(|key| {
            let state = match (key.revoked_at, key.expires_at) {
                (Some(at), _) => format!("revoked {}", time(at)),
                (_, Some(at)) if at <= now => format!("expired {}", time(at)),
                (_, Some(at)) => format!("active until {}", time(at)),
                _ => "active".to_owned(),
            };
            let (user, plan, note) =
                (cell(key.user.as_ref()), cell(key.plan.as_ref()), cell(key.note.as_ref()));
            [
                key.id.clone(),
                key.org.to_string(),
                user,
                plan,
                key.scopes.join(" "),
                time(key.created_at),
                state,
                note,
            ]
        });
        page.table(["ID", "ORG", "USER", "PLAN", "SCOPES", "CREATED", "STATE", "NOTE"], rows);
        if self.keys.is_empty() {
            page.line("There are no keys; `keys create --org NAME` makes one.");
        }
    }
}
