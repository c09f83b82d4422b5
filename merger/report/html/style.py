"""The page's style sheet, for light and dark screens."""

_RULES = """
ROOT { color-scheme: light dark; --ink: #1c2430; --faint: #5d6878; --rule: #dde2e9; --paper: #fff;
  --blue: #1f66c2; --green: #1d7a4c; --amber: #a35f00; --red: #c0352b; --purple: #8a4fbf; }
@media (prefers-color-scheme: dark) {
  ROOT { --ink: #e3e8ef; --faint: #9aa5b4; --rule: #303844; --paper: #14181e;
    --blue: #6cacff; --green: #58c48e; --amber: #eaa944; --red: #ff8177; --purple: #c79bf2; }
}
ROOT { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  overflow-wrap: anywhere; }
h1 { font-size: 1.5em; margin-bottom: .2em; }
h2 { font-size: 1.15em; margin-top: 2em; }
h3 { font-size: 1em; margin: 1.8em 0 0; }
p, ul { margin: .3em 0; }
small, .faint { color: var(--faint); }
small { display: block; }
table { width: 100%; border-collapse: collapse; }
tbody { border-top: 1px solid var(--rule); }
th, td { padding: .4em 1em .4em 0; text-align: left; vertical-align: top; }
th { color: var(--faint); font-size: .85em; white-space: nowrap; }
td[colspan] { padding-top: 0; font-size: .9em; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.word { white-space: nowrap; }
.placement { white-space: nowrap; font-weight: 600; }
.span { width: 32%; padding-left: 1.5em; }
.span svg { display: block; width: 100%; height: 20px; overflow: visible; }
.span rect { fill: currentColor; stroke: currentColor; stroke-width: 2; }
.span .doubt { color: var(--amber); }
.bounded { color: var(--green); }
.unbounded, .warning { color: var(--amber); }
.unplaced, .loss { color: var(--red); }
svg line { stroke: var(--rule); }
svg text { fill: var(--faint); font-size: 12px; font-weight: normal; }
.band { fill: var(--blue); color: var(--blue); opacity: .2; }
.fit { fill: none; color: var(--blue); stroke: var(--blue); stroke-width: 2.5; stroke-linejoin: round; }
.upper { fill: var(--red); color: var(--red); }
.lower { fill: var(--green); color: var(--green); }
.hints { fill: var(--ink); color: var(--ink); opacity: .6; }
.headline { font-size: 1.2em; font-weight: 600; margin: .8em 0 .3em; }
.answer { font-size: 1.05em; }
summary { cursor: pointer; margin: .4em 0; }
.remark { color: var(--faint); font-size: .8em; font-weight: normal; margin-left: .4em; }
.figures { width: auto; font-size: .93em; }
.figures th, .figures td { padding: .15em 1.6em .15em 0; }
.figures .span { width: 280px; min-width: 160px; }
.parts rect { stroke: none; }
.caused { fill: var(--red); color: var(--red); }
.waited, .waiting { fill: var(--blue); color: var(--blue); }
.communication, .transfer { fill: var(--purple); color: var(--purple); }
.copies { fill: var(--faint); color: var(--faint); }
.unlaunched { fill: var(--amber); color: var(--amber); }
.compute { fill: var(--green); color: var(--green); }
.idle { fill: var(--rule); color: var(--rule); }
.legend span { margin: 0 .3em 0 1em; }
.legend span:first-child { margin-left: 0; }
"""
PAGE_STYLE = (
    _RULES.replace("ROOT", ":root") + "body { max-width: 1240px; margin: 2em auto; padding: 0 1.5em; }"
)
# The rules are nested, so that they touch nothing else in a notebook.
CELL_STYLE = f".tracemerge {{ padding: 1em; {_RULES.replace('ROOT', '&')} }}"
