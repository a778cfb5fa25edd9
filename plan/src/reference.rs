//! The short way to name a node's product.

use baton_proto::{
    NodeId,
    plan::{Need, Product},
};
use schemars::{Schema, json_schema};

use crate::{decode::Scalar, scalar::PathValue, scalar_error::ScalarError};

/// `NODE.PRODUCT`.
pub(crate) struct Reference(pub Need);

impl Scalar for Reference {
    const EXPECTED: &str = "NODE.PRODUCT";

    fn parse(text: &str) -> Result<Self, ScalarError> {
        let (node, product) = text.split_once('.').unwrap_or((text, ""));
        let select = match (product, product.strip_prefix("outputs/")) {
            ("patch", _) => Product::Patch,
            ("handoff", _) => Product::Handoff,
            ("evidence", _) => Product::Evidence,
            ("log", _) => Product::Log,
            ("results", _) => Product::Results,
            (_, Some(path)) => Product::Output { path: PathValue::parse(path)?.0 },
            _ => return Err(ScalarError::NoProduct(text.into())),
        };
        Ok(Self(Need { from: Scalar::parse(node)?, select }))
    }

    fn schema() -> Schema {
        json_schema!({"type": "string", "pattern": r"^[^.]+\.(patch|handoff|evidence|log|results|outputs/.+)$"})
    }
}

/// What a child plan can be given: `NODE.PRODUCT`, or `item.FIELD`. Which of them `item.log` is depends on the node.
pub(crate) struct ChildReference {
    pub field: Option<String>,
    pub product: Option<Need>,
}

impl Scalar for ChildReference {
    const EXPECTED: &str = "item.FIELD, NODE.PRODUCT";

    fn parse(text: &str) -> Result<Self, ScalarError> {
        if text.contains("{{") {
            let rule = "item.FIELD or NODE.PRODUCT, with no braces";
            return Err(ScalarError::Invalid { text: text.into(), what: "a file", rule });
        }
        let product = Reference::parse(text).map(|reference| reference.0);
        match text.strip_prefix("item.").filter(|field| !field.is_empty()) {
            Some(field) => Ok(Self { field: Some(field.to_owned()), product: product.ok() }),
            None => Ok(Self { field: None, product: Some(product?) }),
        }
    }

    fn schema() -> Schema {
        json_schema!({"type": "string", "pattern": r"^(item\..+|[^.]+\.(patch|handoff|evidence|log|results|outputs/.+))$"})
    }
}

/// What a check can need: `NODE.PRODUCT`, or `NODE.kept`.
pub(crate) enum CheckReference {
    Product(Need),
    Kept(NodeId),
}

impl Scalar for CheckReference {
    const EXPECTED: &str = Reference::EXPECTED;

    fn parse(text: &str) -> Result<Self, ScalarError> {
        match text.split_once('.') {
            Some((node, "kept")) => Scalar::parse(node).map(Self::Kept),
            _ => Reference::parse(text).map(|reference| Self::Product(reference.0)),
        }
    }

    fn schema() -> Schema {
        json_schema!({"type": "string", "pattern": r"^[^.]+\.(patch|handoff|evidence|log|results|kept|outputs/.+)$"})
    }
}
