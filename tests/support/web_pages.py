"""Made-up pages in several scripts, each with an article between a menu and a footer."""

from typing import NamedTuple


class Page(NamedTuple):
    menu: str
    paragraphs: tuple[str, str]
    notice: str

    @property
    def article(self):
        return "\n".join(self.paragraphs)

    @property
    def above(self):
        return self.menu.split("|")

    @property
    def below(self):
        return [*self.above, *self.above, self.notice, *self.above[:3], "© 2020"]

    @property
    def text(self):
        return "\n".join([*self.above, self.article, *self.below])


PAGES = {
    "en": Page(
        "Home|News|Sport|Weather|Contact us|Share",
        (
            "The river rose for three days, and the farmers carried their seed to the school on the hill. When the "
            "water fell again, they found that the old bridge was still standing.",
            "Engineers will look at it next week. Until then, the children cross by boat, and the market is held in "
            "the square behind the station.",
        ),
        "This site uses cookies to give you a better service.",
    ),
    "fr": Page(
        "Accueil|Actualités|Sport|Météo|Nous écrire|Partager",
        (
            "La rivière est montée pendant trois jours, et les paysans ont porté leurs semences à l'école sur la "
            "colline. Quand l'eau a baissé, le vieux pont tenait encore debout.",
            "Des ingénieurs viendront l'examiner la semaine prochaine. En attendant, les enfants traversent en "
            "barque, et le marché se tient derrière la gare.",
        ),
        "Ce site utilise des cookies pour mieux vous servir.",
    ),
    "ru": Page(
        "Главная|Новости|Спорт|Погода|Контакты|Поделиться",
        (
            "Река поднималась три дня, и крестьяне перенесли семена в школу на холме. Когда вода спала, оказалось, "
            "что старый мост всё ещё стоит на своём месте.",
            "Инженеры осмотрят его на следующей неделе. А пока дети переправляются на лодке, и рынок работает на "
            "площади за вокзалом.",
        ),
        "Этот сайт использует файлы cookie для вашего удобства.",
    ),
    "sw": Page(
        "Mwanzo|Habari|Michezo|Hali ya hewa|Wasiliana nasi|Sambaza",
        (
            "Mto ulijaa kwa siku tatu, na wakulima walipeleka mbegu zao kwenye shule iliyo juu ya kilima. Maji "
            "yalipopungua, waligundua kwamba daraja la zamani bado lilikuwa limesimama.",
            "Wahandisi watalikagua wiki ijayo. Hadi wakati huo, watoto wanavuka kwa mashua, na soko linafanyika "
            "katika uwanja ulio nyuma ya kituo cha treni.",
        ),
        "Tovuti hii inatumia vidakuzi ili kukuhudumia vizuri.",
    ),
    "vi": Page(
        "Trang chủ|Tin tức|Thể thao|Thời tiết|Liên hệ|Chia sẻ",
        (
            "Nước sông dâng cao suốt ba ngày, và nông dân phải chuyển hạt giống lên ngôi trường trên đồi. Khi nước "
            "rút, họ thấy cây cầu cũ vẫn còn đứng vững.",
            "Các kỹ sư sẽ đến kiểm tra vào tuần tới. Trong lúc chờ đợi, trẻ em qua sông bằng thuyền, còn chợ thì họp "
            "ở quảng trường phía sau nhà ga.",
        ),
        "Trang này dùng cookie để phục vụ bạn tốt hơn.",
    ),
    "ar": Page(
        "الرئيسية|أخبار|رياضة|الطقس|اتصل بنا|شارك",
        (
            "ارتفع النهر ثلاثة أيام، فنقل المزارعون بذورهم إلى المدرسة الواقعة على التل. وعندما انخفضت المياه وجدوا "
            "أن الجسر القديم ما زال قائما.",
            "سيفحصه المهندسون في الأسبوع المقبل. وحتى ذلك الحين يعبر الأطفال بالقارب، ويقام السوق في الساحة خلف "
            "المحطة.",
        ),
        "يستخدم هذا الموقع ملفات تعريف الارتباط لخدمتك.",
    ),
    "hi": Page(
        "मुखपृष्ठ|समाचार|खेल|मौसम|संपर्क करें|साझा करें",
        (
            "नदी तीन दिन तक चढ़ती रही और किसान अपने बीज पहाड़ी पर बने स्कूल में ले गए। "
            "जब पानी उतरा तो उन्होंने देखा कि पुराना पुल अब भी खड़ा है।",
            "इंजीनियर अगले हफ़्ते उसकी जाँच करेंगे। तब तक बच्चे नाव से नदी पार करते हैं और बाज़ार स्टेशन के पीछे वाले चौक में लगता है।",
        ),
        "यह साइट बेहतर सेवा के लिए कुकी का उपयोग करती है।",
    ),
    "th": Page(
        "หน้าแรก|ข่าว|กีฬา|สภาพอากาศ|ติดต่อเรา|แบ่งปัน",
        (
            "น้ำในแม่น้ำสูงขึ้นเป็นเวลาสามวัน ชาวนาจึงขนเมล็ดพันธุ์ไปไว้ที่โรงเรียนบนเนินเขา เมื่อน้ำลดลงพวกเขาก็พบว่าสะพานเก่ายังคงตั้งอยู่",
            "วิศวกรจะมาตรวจสอบในสัปดาห์หน้า ระหว่างนี้เด็กนักเรียนต้องข้ามแม่น้ำด้วยเรือ ส่วนตลาดย้ายไปอยู่ที่ลานหลังสถานีรถไฟ",
        ),
        "เว็บไซต์นี้ใช้คุกกี้เพื่อให้บริการที่ดีขึ้น",
    ),
    "zh": Page(
        "首页|新闻|体育|天气|联系我们|分享",
        (
            "河水连涨了三天，农民们把种子搬到了山上的学校里。水退以后，他们发现那座老桥仍然立着。",
            "工程师下星期会来检查。在那之前，孩子们坐船过河，集市改在车站后面的广场上。",
        ),
        "本网站使用缓存文件为您提供更好的服务。",
    ),
    "ja": Page(
        "ホーム|ニュース|スポーツ|天気|お問い合わせ|共有",
        (
            "川の水は三日間増え続け、農家の人たちは丘の上の学校へ種を運んだ。水が引くと、古い橋はまだ立っていた。",
            "技師は来週、橋を調べに来る。それまで子どもたちは舟で川を渡り、市場は駅の裏の広場で開かれる。",
        ),
        "当サイトはクッキーを使用しています。",
    ),
    "ko": Page(
        "처음|뉴스|스포츠|날씨|문의하기|공유",
        (
            "강물이 사흘 동안 불어나서 농부들은 씨앗을 언덕 위의 학교로 옮겼다. "
            "물이 빠지자 오래된 다리는 그대로 서 있었다.",
            "기술자들이 다음 주에 다리를 살펴볼 것이다. "
            "그때까지 아이들은 배로 강을 건너고 장은 역 뒤의 광장에서 열린다.",
        ),
        "이 사이트는 쿠키를 사용합니다.",
    ),
}
