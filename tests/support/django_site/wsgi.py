from django.core.wsgi import get_wsgi_application

from tests.support.django_site.views import blocking

application = get_wsgi_application()
blocking.migrate()  # With --preload the application is therefore open, and has been used, when the server forks.
