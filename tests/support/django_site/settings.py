import os

from psycopg.conninfo import conninfo_to_dict

SECRET_KEY = "for tests"
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "tests.support.django_site.views"

if os.environ["TURNLOG_DSN"].startswith("sqlite"):
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["SITE_FILE"]}}
else:
    options = conninfo_to_dict(os.environ["TURNLOG_DSN"])
    DATABASES = {
        "default": {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}
    }
