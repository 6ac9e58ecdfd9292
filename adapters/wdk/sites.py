"""Where each site's service is."""

import re
from dataclasses import dataclass, field

from turnlog.adapters.urls import split_login
from turnlog.domain.errors import quoted
from turnlog.domain.strategy.errors import SiteNotFoundError

# A site's id is its host without ".org". Beside it: the application's path, and what the site covers.
SITES = {
    "plasmodb": ("plasmo", "Plasmodium"),
    "toxodb": ("toxo", "Toxoplasma, Eimeria and related coccidia"),
    "cryptodb": ("cryptodb", "Cryptosporidium"),
    "piroplasmadb": ("piro", "Babesia and Theileria"),
    "giardiadb": ("giardiadb", "Giardia"),
    "amoebadb": ("amoeba", "Entamoeba and other amoebae"),
    "microsporidiadb": ("micro", "Microsporidia"),
    "tritrypdb": ("tritrypdb", "Trypanosoma and Leishmania"),
    "trichdb": ("trichdb", "Trichomonas"),
    "fungidb": ("fungidb", "Fungi and oomycetes"),
    "hostdb": ("hostdb", "Hosts of pathogens"),
    "vectorbase": ("vectorbase", "Mosquitoes and other vectors"),
    "orthomcl": ("orthomcl", "Groups of orthologs"),
    "veupathdb": ("veupathdb", "The portal, across all the sites"),
}
PORTAL = "veupathdb"
_SITE_ID = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")


@dataclass(frozen=True)
class SiteAddress:
    id: str
    service: str
    login: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    """The header for a user and password in the operator's address. Links and logs show the address without them."""

    @property
    def usual_record_type(self) -> str:
        return "group" if self.id == "orthomcl" else "transcript"

    @property
    def home_page(self) -> str:
        return f"{self.service.removesuffix('/service')}/app"

    def page(self, strategy_id: int) -> str:
        return f"{self.home_page}/workspace/strategies/{strategy_id}"


def address_of(site_id: str, url: str | None) -> SiteAddress:
    """`url` is the operator's own service. It serves every site, and may hold `{site}`."""
    if url and _SITE_ID.fullmatch(site_id) and (site_id in SITES or "{site}" not in url):
        return SiteAddress(site_id, *split_login(url.replace("{site}", site_id).rstrip("/")))
    if site_id not in SITES:
        raise SiteNotFoundError(
            f"There is no site {quoted(site_id)}. The sites are {', '.join(SITES)}, and local for the catalog.",
            siteId=site_id,
        )
    return SiteAddress(site_id, f"https://{site_id}.org/{SITES[site_id][0]}/service")
