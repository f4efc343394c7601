"""What ``graphgym-ext inspect`` shows. Each part has a ``describe`` that returns ``Findings``."""

import altair as alt

# Figures by label, and charts by file name.
Findings = tuple[dict[str, float], dict[str, alt.Chart]]
