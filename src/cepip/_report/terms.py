"""The terms that a reader may not know. Each is explained where a page first uses it."""

import re

# A name, the words that call for it, and its meaning.
_TERMS = [
    (
        "Program",
        r"\b[Pp]rograms?\b|\b[Hh]ubs?\b",
        "A set of genes that are high in the same cells, beyond what donors and sequencing depth account for. It is "
        "named after a central gene, its hub.",
    ),
    (
        "Partners",
        r"\b[Pp]artners?\b",
        "The genes whose mean expression in each cell is set against the gene of interest.",
    ),
    (
        "Explains",
        r"\b[Ee]xplain(s|ed)\b",
        "The share of the differences between cells that one quantity predicts of another, from 0% to 100%. It does "
        "not show a cause. Single cells are noisy, so even a real relation may explain little.",
    ),
    (
        "95% interval",
        r"% interval",
        "The range of values that the data are compatible with (a confidence interval). The wider, the less sure.",
    ),
    (
        "Sequencing depth",
        r"\bdepth\b",
        "How many molecules were read from a cell. Deeper cells show more of every gene, which can imitate "
        "co-expression. “At equal depth” means that this has been adjusted for.",
    ),
    (
        "High and low state",
        r"\b(high|low) state\b|\b[Ss]tates\b",
        "The cells above and below one threshold. It lies near the average, so it splits a smooth gradient too: it "
        "does not show that there are two distinct kinds of cell.",
    ),
    (
        "FDR",
        r"\bFDR\b",
        "False discovery rate: a p-value that allows for the number of tests. A result is called clear below 0.05. One "
        "that is not clear may still be real: its interval says how large it could be.",
    ),
    (
        "Log expression",
        r"\b[Ll]og (expression|units)\b",
        "The scale of the analysed values, usually the natural log of 1 + normalised counts. There, 0.1 more is "
        "roughly 10% more for a well-expressed gene.",
    ),
    (
        "Fold change",
        r"\blog2\b",
        "How many times as high the genes are, against the typical gene. It does not depend on depth. A log2 fold "
        "change of +1 is twice as high, and one of −1 half as high.",
    ),
    (
        "Coupling",
        r"\b[Cc]oupling\b",
        "How tightly a gene and its partners, or two halves of a program, move together: their correlation, from "
        "−1 to 1, with counting noise taken out. In few cells, its estimate can overshoot that range.",
    ),
    (
        "Matched genes",
        r"\b[Mm]atched (genes|sets)\b",
        "Random genes that are as abundant as the partners. They show what any such genes would give.",
    ),
    (
        "Inflection point (IP)",
        r"\b[Ii]nflection point\b|\bIP\b",
        "The method's name for the threshold between the low (Pre-IP) and the high (Post-IP) state. It need not be a "
        "bend in the curve.",
    ),
    (
        "Module",
        r"\bModule\b",
        "A set of cells, not of genes: those in which the gene and its partners are both high, or both low. They were "
        "chosen for agreeing, so their curve always looks tight, and is no evidence for the relation.",
    ),
    (
        "Resampling (bootstrap)",
        r"\b[Rr]esampl|\bbootstrap\b",
        "Drawing donors (or cells, if there are no donors) again at random and repeating the analysis, to see how much "
        "the result moves.",
    ),
    (
        "Adjusted correlation",
        r"\b[Aa]djusted correlation",
        "The correlation of two genes at equal depth and within any donors, from −1 to 1. Counting noise keeps it low.",
    ),
    (
        "CS-CORE",
        r"\bCS-CORE\b",
        "A method that estimates the correlation of two genes from raw counts, free of depth and counting noise.",
    ),
    (
        "CEP-IP",
        r"\bCEP-IP\b",
        "The published method that splits the cells into two states, by each cell's explanatory power and an "
        "inflection point.",
    ),
    ("GOI", r"\bGOIs?\b", "The gene of interest."),
    ("Composite", r"\b[Cc]omposite\b", "The mean expression of the partners in a cell."),
    (
        "EP and TREP",
        r"\b(TR)?EP\b(?!-IP)",
        "A cell's explanatory power is how much nearer it lies to the curve than to the average. The top-ranked cells "
        "by it are TREP cells.",
    ),
    (
        "IPRS",
        r"\bIPRS\b",
        "A score, from 0 to 1, of how cleanly the inflection point is marked. Even a straight line, or a relation that "
        "is only due to depth, can score high.",
    ),
    (
        "Core",
        r"\b[Cc]ore\b|\bSKCS\b",
        "The cells that agree with both Spearman's and Kendall's rank correlation. The step that picks them is SKCS.",
    ),
    (
        "Band, anchors, candidates and gate",
        r"\b([Aa]nchors?|[Cc]andidates?|[Gg]ate|CMRF)\b",
        "The band is a strip around the core's curve. Core cells in it are anchors, and other cells in it are "
        "candidates. The gate drops the candidates that fit worst, and the rest join the anchors as the Module. This "
        "refinement is CMRF.",
    ),
]


class Glossary:
    """Remembers what a page has explained so far."""

    def __init__(self) -> None:
        self._left = {name: (re.compile(pattern), meaning) for name, pattern, meaning in _TERMS}

    def new_in(self, text: str) -> dict[str, str]:
        """Return the meanings of the terms that first appear in a text, or in those meanings."""
        places = {name: found.start() for name, (pattern, _) in self._left.items() if (found := pattern.search(text))}
        new = {name: self._left.pop(name)[1] for name in sorted(places, key=places.__getitem__)}
        return new | self.new_in(" ".join(new.values())) if new else {}
