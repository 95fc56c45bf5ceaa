"""Signs of a mistake that the data shows before any training."""

from tfrec_debias.features.table import EncodedTable


def check_rule(table: EncodedTable) -> list[str]:
    """Notes where the `blocked` rule and the data disagree."""
    log, target = table.log, table.config.data.target
    if log.blocked is not None and not log.blocked.any():
        return [
            "data.blocked matches no row, so the region is searched for instead. Check the rule's values and "
            "units; if the log holds only shown rows, give data.candidates too."
        ]
    if log.blocked is None or not (count := int((log.blocked & log.outcomes.observed & ~log.outcomes.explored).sum())):
        return []
    return [
        f"data.blocked matches {count:,} {target.observed_rows} rows, so it is not all blocked. They keep their labels."
    ]
