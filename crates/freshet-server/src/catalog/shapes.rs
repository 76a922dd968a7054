//! A session's definitions, and changes to them, as the API shows them.

use freshet_api::{
    Catalog, CatalogChange, CatalogColumn, CatalogDatabase, CatalogFunction, CatalogTable, CatalogUser, CatalogView,
    CatalogWatermark, Problem,
};
use freshet_data::Error;
use freshet_sql::{Action, Change, ListedColumn, ListedFunction, ListedObject, Listing, User, short_name};

pub fn shapes(listing: Listing, version: u64) -> Catalog {
    let mut shown = Catalog { version, ..Catalog::default() };
    for ([catalog, name], external) in listing.databases {
        shown.databases.push(CatalogDatabase { catalog, name, external });
    }
    for object in listing.objects {
        let ListedObject { primary_key, partition_keys, watermark, comment, options, uses, ddl, .. } = object;
        let (path, [catalog, database, name]) = (short_name(&object.name), object.name);
        let (columns, error) = (object.columns.into_iter().map(column).collect(), object.error.map(message));
        if object.is_view {
            let used = uses.reads.iter().map(|read| &read.table).chain(&uses.views);
            let mut reads: Vec<_> = used.map(|used| short_name(&used.name)).collect();
            reads.sort();
            shown.views.push(CatalogView { catalog, database, name, path, columns, comment, reads, error, ddl });
        } else {
            shown.tables.push(CatalogTable {
                catalog,
                database,
                name,
                path,
                columns,
                primary_key,
                partition_keys,
                watermark: watermark.map(|(column, expression)| CatalogWatermark { column, expression }),
                comment,
                options,
                error,
                ddl,
            });
        }
    }
    for ListedFunction { name, kind, language, signature, error, ddl } in listing.functions {
        let (kind, language, error) = (kind.into(), language.into(), error.map(message));
        shown.functions.push(CatalogFunction { name, kind, language, signature, error, ddl });
    }
    shown
}

fn column(ListedColumn { name, ty, extras, comment, .. }: ListedColumn) -> CatalogColumn {
    let nullable = ty.as_ref().is_none_or(|ty| ty.nullable);
    CatalogColumn { name, ty: ty.map(|ty| ty.kind.to_string()), nullable, extras, comment }
}

/// Without any secret.
fn message(error: Error) -> String {
    Problem::from(error).message
}

pub fn change(change: Change) -> CatalogChange {
    let action = match change.action {
        Action::Created => "created",
        Action::Altered => "altered",
        Action::Dropped => "dropped",
    };
    let user = |User { kind, name, affected }| CatalogUser {
        kind: kind.into(),
        name,
        affected: affected.map(|why| message(Error::failed(why))),
    };
    let used_by = change.users.into_iter().map(user).collect();
    CatalogChange { action: action.into(), kind: change.kind.name().into(), path: change.path, used_by }
}
