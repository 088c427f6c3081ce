//! The `plans` section.

use std::fmt;

use edge_limiter_limits::{Limit, Numbers};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};

use crate::{Located, Problem};

/// What a plan adds to a refusal. Its numbers are kept with the limits.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub advice: Option<String>,
    pub link: Option<String>,
}

#[derive(Default)]
pub(crate) struct PlanFields {
    plan: Plan,
    numbers: Vec<(Located<String>, Numbers)>,
}

impl PlanFields {
    pub(crate) fn apply(
        self,
        name: &Located<String>,
        limits: &mut [Located<Limit>],
    ) -> Result<Plan, Problem> {
        name.is_plain("plan")?;
        for (restated, numbers) in self.numbers {
            restated.among("limit", limits.iter().map(|limit| limit.name.as_str()))?;
            for limit in limits.iter_mut().filter(|limit| limit.name == *restated) {
                let wrong = |error| {
                    restated.problem(format!("limit `{restated}` in plan `{name}`: {error}"))
                };
                numbers.suit(limit.kind).map_err(wrong)?;
                limit.value.plans.insert(name.value.clone(), numbers);
            }
        }
        Ok(self.plan)
    }
}

impl<'de> Deserialize<'de> for PlanFields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for PlanFields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map from limits' names to their numbers on this plan")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<Located<String>>()? {
            match key.as_str() {
                "advice" => self.plan.advice = Some(map.next_value()?),
                "link" => self.plan.link = Some(map.next_value()?),
                _ => self.numbers.push((key, map.next_value()?)),
            }
        }
        Ok(self)
    }
}
